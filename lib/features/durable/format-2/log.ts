import { BY_INDEX, END, hears, inMs, SERVER, TRAIT, UNFINISHED } from './fragments.js';

/** One batch takes a tenth of what waits, within these bounds, since all of that is sorted each time. */
const BATCH = { least: 2_000, most: 50_000, bytes: 64 * 1024 * 1024 };
/** What a poll reports on at most. Its replica may have to read those entries. */
const NEWS = { entries: 2_000, bytes: 8 * 1024 * 1024 };
/** What an entry takes up in the table and its indexes, beside its headers and payload. */
const ENTRY_BYTES = 256;
const PRUNE_BATCH = 2_000;

const CARRIED = 'message_id, emit_id, route, other_routes, key, headers, payload';

/** How committed messages get into the log, and how finished ones leave it. */
export const logFunctions = (schema: string): string => {
  /** Rows of older transactions are gone, and a held snapshot would make it slow to pass over them. */
  const unseen = (table: string, columns: string): string => `
    select found.* from unnest(names) name, lateral (
      select ${columns} from ${schema}.${table} where producer = name and xid >= first_unseen offset 0) found
    union all
    select found.* from unnest(names) name, unnest(were_open) open_xid, lateral (
      select ${columns} from ${schema}.${table} where producer = name and xid = open_xid offset 0) found`;

  return `
-- Whoever changes a producer's log or its subscriptions takes this lock first.
create function ${schema}.lock_producer(of_producer text) returns void language sql as $$
  select pg_advisory_xact_lock(hashtext('${schema}.producers'), hashtext(of_producer))
$$;

create function ${schema}.head(of_producer text) returns bigint language plpgsql stable ${BY_INDEX} as $$
begin
  return coalesce((select pos from ${schema}.log where producer = of_producer order by pos desc limit 1), 0);
end $$;

-- The position that has all entries from this time on after it. It is found by bisection.
create function ${schema}.position_at(of_producer text, moment timestamptz) returns bigint
language plpgsql stable ${BY_INDEX} as $$
declare
  high bigint := ${schema}.head(of_producer);
  low bigint := coalesce((select pos - 1 from ${schema}.log where producer = of_producer order by pos limit 1), 0);
  middle bigint;
begin
  while low < high loop
    middle := low + (high - low + 1) / 2;
    if (select logged_at < moment from ${schema}.log where producer = of_producer and pos >= middle order by pos limit 1)
    then low := middle; else high := middle - 1; end if;
  end loop;
  return low;
end $$;

-- The last entry of each topic that has entries after a position.
create function ${schema}.topics(of_producer text, after bigint)
returns table (topic bigint, pos bigint, nth bigint, route text, family text, recipient text, is_unicast boolean)
language plpgsql stable ${BY_INDEX} as $$
#variable_conflict use_column
begin
  if ${schema}.head(of_producer) - after <= ${NEWS.entries} then
    return query select topic, pos, nth, route, ${schema}.family(route), recipient, is_unicast from (
      select distinct on (topic) topic, pos, nth, route, recipient, is_unicast
      from (select * from ${schema}.log where producer = of_producer and pos > after offset 0) tail
      order by topic, pos desc) t;
    return;
  end if;
  return query
  with recursive ends as (
    (select topic, pos, nth, route, recipient, is_unicast, producer from ${schema}.log
     where topic <= ${END} order by topic desc, pos desc limit 1)
    union all
    select previous.* from ends, lateral (
      select topic, pos, nth, route, recipient, is_unicast, producer from ${schema}.log
      where topic < ends.topic order by topic desc, pos desc limit 1) previous
  )
  select topic, pos, nth, route, ${schema}.family(route), recipient, is_unicast
  from ends where producer = of_producer and pos > after;
end $$;

-- The service that gets a sendOneWay, or else '' and why none does. The service that has been taking the
-- route keeps it. Before there is one, rivals make it ambiguous, unless only the oldest of them is running.
create function ${schema}.taker(
  of_producer text, of_route text, addressee text, absent text[],
  out taker text, out error text, out is_new boolean
) language plpgsql ${BY_INDEX} as $$
declare
  able ${schema}.routes[] := array(
    select r from ${schema}.subscriptions s join ${schema}.routes r on r.subscription = s.id
    where producer = of_producer and service = coalesce(addressee, service)
      and family = ${schema}.family(of_route) and traits & ${TRAIT.eventsOnly} = 0);
  rivals text[];
  are_shared boolean;
begin
  select service into taker from unnest(able) r join ${schema}.subscriptions s on s.id = r.subscription
  where takes_one_way and (until is null or traits & ${TRAIT.shared} = 0) order by r.id limit 1;
  is_new := false;
  if taker is not null then return; end if;

  -- As for any unicast, a handler that is made for requests outranks an event handler.
  select array_agg(service order by first_id), is_shared into rivals, are_shared from (
    select service, min(r.id) as first_id, traits & ${TRAIT.answers} as answers, traits & ${TRAIT.shared} > 0 as is_shared
    from unnest(able) r join ${schema}.subscriptions s on s.id = r.subscription where until is null group by 1, 3, 4
  ) offers group by answers, is_shared order by answers desc, is_shared limit 1;
  if rivals is null then
    select '', 'NO_ROUTE: No durable handler takes it.' into taker, error;
  elsif cardinality(rivals) > 1 and not are_shared and (rivals[1] = any(absent) or not rivals[2:] <@ absent) then
    select '', 'AMBIGUOUS_ROUTE: Several services handle it: "' || array_to_string(rivals, '", "') || '".' into taker, error;
  else
    select rivals[1], addressee is null into taker, is_new;
    update ${schema}.routes r set takes_one_way = (service = taker) from ${schema}.subscriptions s
    where is_new and s.id = r.subscription and r.id = any(array(select id from unnest(able)));
  end if;
end $$;

-- Where new messages of one kind go: their topic, its last number, and an error if no subscription takes them.
create function ${schema}.address(
  of_producer text, of_route text, other_routes text, addressee text, unicast boolean, absent text[]
) returns jsonb language plpgsql ${BY_INDEX} as $$
declare
  t record;
  error text;
  is_new boolean;
  of_topic bigint;
begin
  select of_route as route, ${schema}.family(of_route) as family, unicast as is_unicast,
    ${schema}.current_name(addressee) as recipient into t;
  if unicast then
    select * into t.recipient, error, is_new from ${schema}.taker(of_producer, of_route, t.recipient, absent);
    -- Those that were parked for want of a taker go first.
    if is_new then perform ${schema}.adopt(of_producer, absent, true, '{}'); end if;
  end if;
  if error is null and not exists (
    select from ${schema}.subscriptions s join ${schema}.routes r on r.subscription = s.id
    where s.producer = of_producer and until is null and ${hears('s.service')}
  ) then error := 'NO_ROUTE: No durable handler takes it.'; end if;
  of_topic := hashtextextended(json_build_array(of_producer, of_route, other_routes, addressee, t.recipient, unicast)::text, 0);
  return jsonb_build_object('topic', of_topic, 'recipient', t.recipient, 'error', error, 'nth',
    coalesce((select nth from ${schema}.log where topic = of_topic order by pos desc limit 1), 0));
end $$;

-- Moves committed messages and due timers into the log, in the order of their commits, and new timers to
-- their table. It drops those whose id has been used. Returns whether that was all.
create function ${schema}.append(
  of_producer text, names text[], first_unseen xid8, were_open xid8[], by_sequencer integer, absent text[]
) returns boolean language plpgsql ${BY_INDEX} as $$
declare
  moment timestamptz := clock_timestamp();
  last record;
  is_all boolean;
begin
  select coalesce(max(pos), 0) as pos, coalesce(max(total_bytes), 0) as total_bytes,
    greatest(max(logged_at), moment) as logged_at into last
  from (select * from ${schema}.log where producer = of_producer order by pos desc limit 1) newest;

  with committed as materialized (
    select tid, id, xid, due_at, size, null::bigint as stamp, created_at as committed_at
    from (${unseen('messages', 'ctid as tid, id, xid, due_at, created_at, octet_length(payload) + octet_length(headers) as size')}) m
    union all
    select tid, null, xid, null, null, stamp, committed_at
    from (${unseen('commits', 'ctid as tid, xid, stamp, committed_at')}) c
  ), placed as (
    select * from (
      select tid, id, due_at, size, greatest(id, max(stamp) over its_own) as place,
        case when max(stamp) over its_own > 0 then max(committed_at) over its_own else committed_at end as committed_at
      from committed window its_own as (partition by xid)
    ) stamped where id is not null
  ), waiting as materialized (
    -- Timers are merged in by time. The others keep their order even if the clock steps back.
    select tid, false as is_timer, place, id, size, committed_at,
      greatest(max(committed_at) over (order by place, id), case when due_at <= moment then due_at end) as turn
    from placed
    union all
    (select ctid, true, 0, id, octet_length(payload) + octet_length(headers), due_at, due_at from ${schema}.timers
     where producer = of_producer and due_at <= moment order by due_at, id limit ${BATCH.least})
  ), batch as materialized (
    select * from (
      select *, row_number() over in_turn as rank, sum(size) over in_turn - size as bytes_before,
        count(*) filter (where is_timer) over in_turn as timers_so_far
      from (
        select * from waiting order by turn, place, id
        limit (select least(greatest(count(*) / 10, ${BATCH.least}), ${BATCH.most}) from waiting)) first
      window in_turn as (order by turn, place, id rows unbounded preceding)
    ) ranked where bytes_before < ${BATCH.bytes} and (is_timer or timers_so_far < ${BATCH.least})
  ), outcome as materialized (
    select (select count(*) from batch) = count(*) and count(*) filter (where is_timer) < ${BATCH.least} as is_all from waiting
  ), messages_taken as (
    delete from ${schema}.messages where ctid = any(array(select tid from batch where not is_timer))
  ), timers_taken as (
    delete from ${schema}.timers where ctid = any(array(select tid from batch where is_timer))
  ), stamps_taken as (
    delete from ${schema}.commits where ctid = any(array(select tid from committed, outcome where id is null and outcome.is_all))
  ), fresh as materialized (
    select *, ${schema}.is_unicast(headers) as is_unicast, ${schema}.addressee(headers) as addressee from (
      select rank, is_timer, size, committed_at, whole.*,
        row_number() over (partition by emit_id order by is_timer desc, rank) as use_of_id
      from batch, lateral (
        select due_at, ${CARRIED} from ${schema}.messages where ctid = tid and not is_timer
        union all
        select due_at, ${CARRIED} from ${schema}.timers where ctid = tid and is_timer offset 0) whole
    ) m
    where emit_id is null or is_timer or (use_of_id = 1 and not exists (
      select from (select producer from ${schema}.log where emit_id = m.emit_id collate "C" offset 0) l where producer = of_producer
      union all
      select from (select producer from ${schema}.timers where emit_id = m.emit_id collate "C" offset 0) t where producer = of_producer))
  ), scheduled as (
    insert into ${schema}.timers (producer, due_at, ${CARRIED})
    select of_producer, due_at, ${CARRIED} from fresh where due_at > moment order by rank
  ), due as materialized (
    select *, concat(is_unicast, chr(3), addressee, chr(3), other_routes, chr(3), route) as kind
    from fresh where due_at is null or due_at <= moment
  ), addresses as materialized (
    select jsonb_object_agg(kind, ${schema}.address(of_producer, route, other_routes, addressee, is_unicast, absent)) as by_kind
    from (select distinct kind, route, other_routes, addressee, is_unicast from due) kinds
  ), entries as materialized (
    select *, (select by_kind from addresses) -> kind as address, last.pos + row_number() over in_turn as pos,
      last.total_bytes + sum(size + ${ENTRY_BYTES}) over in_turn as total_bytes,
      row_number() over (partition by kind order by rank) as nth
    from due window in_turn as (order by rank rows unbounded preceding)
  ), logged as (
    insert into ${schema}.log
      (producer, pos, topic, nth, total_bytes, logged_at, created_at, sequencer, is_unicast, recipient, ${CARRIED})
    select of_producer, pos, (address -> 'topic')::bigint, (address -> 'nth')::bigint + nth, total_bytes, last.logged_at,
      greatest(committed_at, due_at), by_sequencer, is_unicast, address ->> 'recipient', ${CARRIED}
    from entries order by pos
  ), parked as (
    insert into ${schema}.untaken (producer, pos, topic, error)
    select of_producer, pos, (address -> 'topic')::bigint, address ->> 'error' from entries where address ->> 'error' is not null
  )
  select outcome.is_all into is_all from outcome;
  return is_all;
end $$;

-- A replica's poll. It appends what has been committed, and says what is new since the replica's last poll,
-- which returned known. That only spares work: whatever is in messages is not in the log yet.
create function ${schema}.poll(
  own_name text, by_sequencer integer, known json, appends boolean, absent text[], notifies boolean
) returns json language plpgsql ${BY_INDEX} as $$
declare
  of_producer text := ${schema}.current_name(own_name);
  snapshot pg_snapshot := pg_current_snapshot();
  seen pg_snapshot := case when known ->> 'server' = ${SERVER} and known ->> 'producer' = of_producer
    then (known ->> 'seen')::pg_snapshot end;
  first_unseen xid8 := coalesce(pg_snapshot_xmax(seen), '0');
  were_open xid8[] := array(select pg_snapshot_xip(seen));
  names text[] := of_producer || array(select old_name from ${schema}.renames where new_name = of_producer);
  after bigint := least(case when known ->> 'producer' = of_producer then (known ->> 'upto')::bigint end, ${schema}.head(of_producer));
  is_all boolean := true;
begin
  if not appends then
    snapshot := seen;
  elsif exists (${unseen('messages', 'id')})
    or (select due_at <= clock_timestamp() from ${schema}.timers where producer = of_producer order by due_at limit 1)
  then
    perform ${schema}.lock_producer(of_producer);
    -- A crash that loses this commit puts the messages back. The lock of NOTIFY is not held over a flush.
    set local synchronous_commit = off;
    -- A rename may have come first.
    is_all := ${schema}.current_name(of_producer) = of_producer
      and ${schema}.append(of_producer, names, first_unseen, were_open, by_sequencer, absent);
    if notifies then perform pg_notify(${schema.replaceAll('"', "'")}, of_producer); end if;
  end if;
  return (
    with tail as materialized (
      select * from (
        select pos, topic, route, other_routes, recipient, is_unicast, sequencer,
          total_bytes - first_value(total_bytes) over (order by pos) as bytes_before
        from ${schema}.log where producer = of_producer and pos > after order by pos limit ${NEWS.entries}) l
      where bytes_before < ${NEWS.bytes}
    )
    select json_build_object(
      'producer', of_producer, 'server', ${SERVER}, 'seen', case when is_all then snapshot else seen end::text,
      'revision', (select revision from ${schema}.producers where name = of_producer),
      'after', after, 'upto', coalesce((select max(pos) from tail), after),
      'hasMore', not is_all or ${schema}.head(of_producer) > coalesce((select max(pos) from tail), after),
      'timerMs', (
        select extract(epoch from due_at - clock_timestamp()) * 1000 from ${schema}.timers
        where producer = of_producer order by due_at limit 1),
      'topics', (
        select coalesce(json_agg(t), '[]') from (
          select topic::text, route, other_routes::json as "otherRoutes", recipient, is_unicast as "isUnicast",
            count(*), own is not null as "isOwn",
            (select error from ${schema}.untaken where producer = of_producer and pos = own) as error
          from (select *, max(pos) filter (where sequencer = by_sequencer) over (partition by topic) as own from tail) e
          group by topic, route, other_routes, recipient, is_unicast, own) t)));
end $$;

-- Removes the entries of one batch that are past the retention, and finished in every service. The newest
-- entry stays, since the next takes its position from it. Returns where to go on, or null at the end.
create function ${schema}.prune(of_producer text, after bigint, keep_ms float8, keep_bytes bigint) returns bigint
language plpgsql ${BY_INDEX} as $$
declare
  cutoff timestamptz := ${inMs('-keep_ms')};
  newest ${schema}.log;
  upto bigint;
  removed bigint[];
begin
  select * into newest from ${schema}.log where producer = of_producer order by pos desc limit 1;
  select max(pos) into upto from (
    select pos, logged_at, total_bytes from ${schema}.log
    where producer = of_producer and pos > after and pos < newest.pos order by pos limit ${PRUNE_BATCH}) l
  where logged_at < cutoff or total_bytes <= newest.total_bytes - keep_bytes;
  if upto is null then return null; end if;
  perform ${schema}.lock_producer(of_producer);
  set local synchronous_commit = off;

  with batch as materialized (
    select ctid as tid, pos, topic, route, recipient, is_unicast from ${schema}.log
    where producer = of_producer and pos > after and pos <= upto
      and (emit_id is null or logged_at < clock_timestamp() - interval '1 day')
  ), subscribers as materialized (
    select s.id, service, p.pos, p.open from ${schema}.subscriptions s, ${schema}.latest_progress(s.id) p
    where producer = of_producer
  ), owed as materialized (
    select jsonb_object_agg(topic, jsonb_build_array(owed_after, owed_upto)) as by_topic from (
      select topic, min(greatest(s.pos, since)) as owed_after, max(coalesce(until, ${END})) as owed_upto
      from subscribers s join ${schema}.routes r on r.subscription = s.id and greatest(s.pos, since) < least(until, upto)
      join (select *, ${schema}.family(route) as family from (select distinct on (topic) * from batch) b offset 0) t on ${hears('s.service')}
      group by topic) ranges
  ), gone as (
    delete from ${schema}.log where ctid = any(array(
      select tid from (select *, (select by_topic from owed) -> topic::text as range from batch) b
      where (range is null or pos <= (range -> 0)::bigint or pos > (range -> 1)::bigint) and pos not in (
        select e.pos from subscribers s, lateral (
          select pos from ${schema}.exceptions where subscription = s.id and pos > after and pos <= upto and ${UNFINISHED} offset 0) e
        union all
        select unnest(${schema}.positions_in(part)) from subscribers, json_array_elements(open) part
        where (part ->> 'oldest')::bigint <= upto
        union all
        select pos from ${schema}.untaken where producer = of_producer and pos > after and pos <= upto and adopters = '{}')))
    returning pos
  )
  select array_agg(pos) into removed from gone;

  delete from ${schema}.untaken where producer = of_producer and pos > after and pos <= upto and pos in (select unnest(removed));
  delete from ${schema}.exceptions where ctid = any(array(
    select e.ctid from ${schema}.subscriptions s, lateral (
      select ctid, pos from ${schema}.exceptions where subscription = s.id and pos > after and pos <= upto offset 0) e
    where producer = of_producer and e.pos in (select unnest(removed))));
  return upto;
end $$;
`;
};
