import { flag, milliseconds, options, satisfying, withMethods } from '../../core/runtime/checks.js';
import { checkRetry, type RetryOptions } from '../retry-policy.js';
import type { DatabaseSource, PgliteDatabase, PgPool } from './database.js';

/** The options of `DurableModule`. Give exactly one of `connectionString`, `pool` and `pglite`. */
export interface DurableOptions extends DatabaseSource {
  /** The schema that holds the tables. Default: `kino`. */
  schema?: string;
  /** Whether the module creates and upgrades its tables at start-up. Default: true. */
  migrate?: boolean;
  /** How a handler's failure is retried before it is parked. Default: 20 attempts, from 500 ms apart. */
  retry?: RetryOptions;
  /** How long `once` remembers a message. Default: seven days. */
  keepMarksMs?: number;
  /** Whether to wait for commits with `LISTEN`, beside polling. Default: true. */
  listen?: boolean;
}

export type DurableSettings = DatabaseSource & Required<Omit<DurableOptions, keyof DatabaseSource>>;

export const DEFAULT_SCHEMA = 'kino';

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
  keepMarksMs: milliseconds(1, 100 * 365 * 24 * 3_600_000),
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
    keepMarksMs: 7 * 24 * 3_600_000,
    listen: true,
    ...checked,
    retry: { attempts: 20, delayMs: 500, ...checked.retry },
  };
}
