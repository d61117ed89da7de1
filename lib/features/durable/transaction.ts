import { refuse } from '../../core/runtime/checks.js';

/**
 * Runs one statement with parameters `$1`, `$2` and so on, inside the app's transaction. It resolves
 * to the rows, or to an object that has them as `rows`.
 */
export type SqlRunner = (text: string, values: (string | null)[]) => PromiseLike<unknown>;

/** A `pg` client, a TypeORM `EntityManager` or `QueryRunner`, a PGlite transaction, or a function. */
export type DurableTransaction = SqlRunner | { query(text: string, values: never): unknown };

/** Runs a statement that gives one row with one text, called `value`, and resolves to that text. */
export type ValueReader = (text: string, values: (string | null)[]) => Promise<string>;

export function checkTransaction(value: unknown, name: string): ValueReader {
  const run = typeof value === 'function' ? (value as SqlRunner) : runnerOf(value, name);
  return async (text, values) => {
    const result = await run(text, values);
    const rows: unknown = Array.isArray(result) ? result : Object(result).rows;
    // Any other shape could be taken for an answer. Sequelize, for one, gives the rows and their count.
    const answer: unknown = Array.isArray(rows) && rows.length === 1 && Object(rows[0]).value;
    if (typeof answer === 'string') return answer;
    throw new TypeError(
      `"${name}" must run the statement and resolve to its rows, and nothing else.`,
    );
  };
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
