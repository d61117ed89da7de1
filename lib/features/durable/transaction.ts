import { refuse } from '../../core/runtime/checks.js';

/**
 * Runs one statement with parameters `$1`, `$2` and so on, inside the app's transaction. It resolves
 * to the rows, or to an object that has them as `rows`.
 */
export type SqlRunner = (text: string, values: (string | null)[]) => PromiseLike<unknown>;

/** A `pg` client, a TypeORM `EntityManager` or `QueryRunner`, a PGlite transaction, or a function. */
export type DurableTransaction = SqlRunner | { query(text: string, values: never): unknown };

/** The app's transaction, as the module uses it. */
export interface Transaction {
  run(text: string, values: (string | Buffer | null)[]): PromiseLike<unknown>;
  /** Whether a parameter may be bytes. The app's own function gets only text, which every driver passes on alike. */
  readonly takesBytes: boolean;
}

export function checkTransaction(value: unknown, name: string): Transaction {
  const isFunction = typeof value === 'function';
  return {
    run: isFunction ? (value as SqlRunner) : runnerOf(value, name),
    takesBytes: !isFunction,
  };
}

/** Takes the result of a statement that gives one row with one text, called `value`, and returns that text. */
export function valueIn(result: unknown): string {
  const rows: unknown = Array.isArray(result) ? result : Object(result).rows;
  // Any other shape could be taken for an answer. Sequelize, for one, gives the rows and their count.
  const answer: unknown = Array.isArray(rows) && rows.length === 1 && Object(rows[0]).value;
  if (typeof answer === 'string') return answer;
  throw new TypeError(
    '"transaction" must run the statement and resolve to its rows, and nothing else.',
  );
}

export function runsSql(value: unknown): boolean {
  return typeof value === 'function' || typeof Object(value).query === 'function';
}

function runnerOf(value: unknown, name: string): SqlRunner {
  const source = Object(value) as Record<string, unknown>;
  const { query } = source;
  if (typeof query !== 'function') {
    const expected = 'a pg client, a TypeORM EntityManager, or a function that runs SQL';
    // An ORM's object may hold its password, so only its kind is shown.
    refuse(name, expected, source === value ? source.constructor?.name : value);
  }
  const impostor = outsideTransactions(source);
  if (impostor) {
    throw new TypeError(
      `"${name}" is ${impostor}, so the statement would commit by itself. Pass the client or the manager that your transaction runs on.`,
    );
  }
  return (text, values) => query.call(source, text, values);
}

/** Names an object that runs statements, but never as a part of the app's transaction. */
function outsideTransactions(source: Record<string, unknown>): string | undefined {
  if ('totalCount' in source) return 'a pool';
  if ('createEntityManager' in source) return 'a DataSource';
  if ('waitReady' in source) return 'a whole PGlite database';
  const status = typeof source.getTransactionStatus === 'function' && source.getTransactionStatus();
  if (status === 'I') return 'a client with no open transaction';
  if (source.isTransactionActive === false) return 'a QueryRunner with no open transaction';
  const isIdleManager =
    'getRepository' in source && !Object(source.queryRunner).isTransactionActive;
  return isIdleManager ? 'an EntityManager with no open transaction' : undefined;
}
