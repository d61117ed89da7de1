/*
 * The second stored format. Databases have it, so the SQL of this folder never changes: a later format is
 * a further migration. docs/durable-log.md describes the tables.
 *
 * Whatever takes several statements is a function, so that it costs one round trip, and no lock is ever
 * held while the database waits for a client.
 */

/**
 * A queue is empty one minute and huge the next, so statistics would mislead the planner. Plain index
 * scans also mark the entries of deleted rows, which lets later scans skip those.
 */
export const BY_INDEX = `set enable_seqscan = off set enable_bitmapscan = off set jit = off
  set plan_cache_mode = force_generic_plan set work_mem = '32MB'`;

/** For a function that runs in the app's transaction, whose role may be allowed only to insert. */
export const AS_OWNER = `security definer set search_path = pg_catalog, pg_temp`;

/** Greater than any position. */
export const END = '9223372036854775807';

/** The states of an exception that is still to be delivered, and of one that holds its key meanwhile. */
export const UNFINISHED = `state in ('ready', 'waiting', 'parked', 'retired')`;
export const HOLDS_KEY = `state in ('ready', 'waiting', 'parked')`;

/** The traits of an offer, as the protocol numbers them. */
export const TRAIT = { answers: 1, eventsOnly: 128, shared: 256, fromBeginning: 2048 };

/** Whether the route `r` of `service` hears the topic `t`. It does in whatever version that comes. */
export const hears = (service: string): string =>
  `((r.family = t.family or (r.pattern is not null and not t.is_unicast and t.route ~ r.pattern))
    and coalesce(t.recipient, ${service}) = ${service})`;

/**
 * Of the routes `r` that hear the topic `t`, a message is counted under the one with the lowest rank: one
 * that is not retired, and that names it exactly. The low 32 bits of a rank are the id of its route.
 */
export const RANK = `(2 * (r.until is not null)::integer + (r.route <> t.route)::integer)::bigint * 4294967296 + r.id`;
export const routeOfRank = (rank: string): string => `(${rank} & 4294967295)::integer`;

/**
 * The rows of a table at each of these positions, as a `from` item. With `pos = any(...)` the planner may
 * instead read all that `owner` picks, and filter that.
 */
export const atEach = (positions: string, table: string, owner: string): string =>
  `(select found.* from unnest(${positions}) wanted_pos, lateral (
    select ctid as tid, * from ${table} where ${owner} and pos = wanted_pos offset 0) found)`;

/** The entries of the span `o` that the function `owed` has returned, as a `from` item and its `where`. */
export const inSpan = (schema: string): string =>
  `${schema}.log where topic = o.topic and pos > o.low and pos <= o.high`;

/** The time that is this many milliseconds after now. */
export const inMs = (ms: string): string => `clock_timestamp() + ${ms} * interval '1 millisecond'`;

/** Which server this is. It changes with a restart, a failover and a restore. */
export const SERVER = `extract(epoch from pg_postmaster_start_time())::text`;
