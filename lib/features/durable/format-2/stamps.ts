/**
 * A keyed message takes its place in line when its transaction commits, which is when the
 * transaction gets a stamp. The last stamp counts, and it must be taken after all of the app's
 * deferred checks, since those may wait for another transaction to commit first.
 *
 * Only a write can defer a check. PostgreSQL numbers the statements of a transaction that write, and
 * a row's `cmin` is the number of the one that inserted it.
 */

/** How often one statement may put off its stamp. Triggers that write without end would hang it. */
const MAX_ROUNDS = 10_000;
/** One query may have both "set constraints" and the commit, and then no round is known to be the last. */
const EARLY_ROUNDS = 100;
/** It finds that statement in a query or a call stack, whatever comments it has. */
const SETS_CONSTRAINTS = `'[[:<:]]set[[:>:]].*constraints'`;
/** Whether the trigger may have fired before the commit, at which its call stack has only one line. */
const MAY_BE_EARLY = `(pg_catalog.strpos(stack, pg_catalog.chr(10)) operator(pg_catalog.>) 0
  or pg_catalog.current_query() operator(pg_catalog.~*) ${SETS_CONSTRAINTS})`;

export const stampTriggers = (schema: string): string => `
-- The first trigger only queues the second, which therefore fires after the checks that the app has deferred so far.
-- Setting the search path would slow each commit, so both name every function and operator with its schema.
create function ${schema}.ask_for_stamp() returns trigger language plpgsql security definer as $$
begin
  insert into ${schema}.commits (producer, stamp) values (new.producer, '-1') on conflict do nothing;
  return null;
end $$;

-- This is the last trigger of the commit, unless something has been written since it was queued, or
-- "set constraints all immediate" has made it fire early: at that statement, which a function may
-- have run, or within the first trigger.
create function ${schema}.stamp() returns trigger language plpgsql security definer as $$
declare
  stamped_at pg_catalog.int8;
  stack pg_catalog.text;
begin
  get diagnostics stack = pg_context;
  insert into ${schema}.commits (producer, stamp) values (new.producer, pg_catalog.nextval('${schema}.messages_id_seq'))
  returning cmin::pg_catalog.text::pg_catalog.int8 into stamped_at;
  if (stamped_at operator(pg_catalog.-) new.cmin::pg_catalog.text::pg_catalog.int8) operator(pg_catalog.>) 1 or ${MAY_BE_EARLY} then
    perform ${schema}.stamp_again(new, new.cmin::pg_catalog.text::pg_catalog.int8, stamped_at, stack);
  end if;
  return null;
end $$;

-- Asks for another stamp, unless all that has been written since the request is stamps and requests, as
-- when two producers share a transaction. To tell, it notes which number the next write should have.
-- It always inserts, to see how many numbers an insert takes: a tool like pg_repack adds a write to each.
-- The notes are in a setting of the transaction, because reading a table would add serialization failures.
create function ${schema}.stamp_again(request ${schema}.commits, asked_at bigint, stamped_at bigint, stack text)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  this_statement text := extract(epoch from statement_timestamp());
  notes jsonb := nullif(current_setting('kino.stamps', true), '')::jsonb -> this_statement;
  -- A round that a function of the app's has caused is certain not to be the last, and does not count.
  rounds integer := coalesce(notes['rounds']::integer, 0) + (stack !~* ${SETS_CONSTRAINTS})::integer;
  app_wrote_by bigint := case when notes['next_write']::bigint = stamped_at then notes['app_wrote_by']::bigint else stamped_at end;
  is_last boolean := app_wrote_by <= asked_at and not (${MAY_BE_EARLY} and rounds < ${EARLY_ROUNDS});
  inserted_at bigint;
begin
  if rounds > ${MAX_ROUNDS} then
    raise program_limit_exceeded using message =
      'Deferred triggers are still writing after ${MAX_ROUNDS} rounds, so a durable message cannot take its place in the order of its key. '
      'If you have put one on the table ${schema}.commits, drop it.';
  end if;
  set constraints ${schema}.stamp deferred;
  insert into ${schema}.commits (producer, stamp)
  values (request.producer, case when is_last then nextval('${schema}.messages_id_seq') else request.stamp - 1 end)
  returning cmin::text::bigint into inserted_at;
  perform set_config('kino.stamps', jsonb_build_object(this_statement, jsonb_build_object(
    'rounds', rounds, 'app_wrote_by', app_wrote_by, 'next_write', inserted_at + (inserted_at - stamped_at)))::text, true);
end $$;

create constraint trigger ask_for_stamp after insert on ${schema}.messages
  deferrable initially deferred for each row when (new.key is not null)
  execute function ${schema}.ask_for_stamp();
create constraint trigger stamp after insert on ${schema}.commits
  deferrable initially deferred for each row when (new.stamp < 0)
  execute function ${schema}.stamp();
`;
