import {
  count,
  flag,
  milliseconds,
  options,
  satisfying,
  withMethods,
} from '../../core/runtime/checks.js';
import { checkRetry, type RetryOptions } from '../retry-policy.js';
import type { DatabaseSource, PgliteDatabase, PgPool } from './database.js';
import type { Retain } from './retention.js';

/** The options of `DurableModule`. Give exactly one of `connectionString`, `pool` and `pglite`. */
export interface DurableOptions extends DatabaseSource {
  /** The schema that holds the tables. Default: `kino`. */
  schema?: string;
  /** Whether the module creates and upgrades its tables at start-up. Default: true. */
  migrate?: boolean;
  /** How a handler's failure is retried before it is parked. Default: for about a day, at most five minutes apart. */
  retry?: RetryOptions;
  /** How long finished messages stay in the log, and up to what size. Default: seven days and 1 GiB. */
  retain?: Partial<Retain>;
  /** How long `once` remembers a message. Default: seven days. */
  keepMarksMs?: number;
  /** Whether to hear from other replicas with `LISTEN`, beside polling. Default: true. */
  listen?: boolean;
}

export type DurableSettings = DatabaseSource &
  Required<Omit<DurableOptions, keyof DatabaseSource>> & { readonly retain: Retain };

export const DEFAULT_SCHEMA = 'kino';
const DAY_MS = 24 * 3_600_000;
/** The longest time that an option may give. */
export const CENTURY_MS = 100 * 365 * DAY_MS;

/** A name cannot be an SQL parameter, so it is held to what needs no escaping. */
export const checkSchemaName = satisfying<string>(
  'a name of lower-case letters, digits and underscores',
  (value) => typeof value === 'string' && /^(?!pg_)[a-z_][a-z0-9_]{0,62}$/.test(value),
);

const check = options({
  connectionString: (value, name) => {
    // The usual refusal would quote the value, and with it a password.
    if (typeof value === 'string' && value.trim() !== '') return value.trim();
    throw new TypeError(`"${name}" must be a string such as postgres://user@host/database.`);
  },
  pool: satisfying<PgPool>('a Pool of the package pg', (value) => 'totalCount' in Object(value)),
  pglite: withMethods<PgliteDatabase>('query', 'exec'),
  schema: checkSchemaName,
  migrate: flag,
  retry: checkRetry,
  retain: options({ ms: milliseconds(0, CENTURY_MS), bytes: count }),
  keepMarksMs: milliseconds(1, CENTURY_MS),
  listen: flag,
});

export function durableSettingsOf(given: DurableOptions): DurableSettings {
  const checked = check(given, 'DurableModule options');
  const { connectionString, pool, pglite } = checked;
  if ([connectionString, pool, pglite].filter(Boolean).length !== 1) {
    throw new TypeError(
      'DurableModule needs exactly one of "connectionString", "pool" and "pglite". One that is undefined does not count.',
    );
  }
  return {
    schema: DEFAULT_SCHEMA,
    migrate: true,
    keepMarksMs: 7 * DAY_MS,
    listen: true,
    ...checked,
    retry: { attempts: 400, delayMs: 500, ...checked.retry },
    retain: { ms: 7 * DAY_MS, bytes: 2 ** 30, ...checked.retain },
  };
}
