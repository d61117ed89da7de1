import {
  atEach,
  BY_INDEX,
  END,
  hears,
  HOLDS_KEY,
  inSpan,
  RANK,
  routeOfRank,
  SERVER,
} from './fragments.js';

/** How many exceptions one statement fetches for a route, and how many it restates. */
const FETCH_BATCH = 512;
const RESTATE_BATCH = 10_000;
/** An unfinished entry keeps its whole bundle in its owner's memory, so bundles are small and a large entry has its own. */
const BUNDLE = { bytes: 32 * 1024, entryBytes: 8 * 1024 };

/** The description of a bundle, where the columns of its topic are in scope, and its route as `under`. */
const about = (trail: string, positions: string, keys: string, sizes: string): string =>
  `json_build_object('routeId', under, 'route', route, 'otherRoutes', other_routes, 'isUnicast', is_unicast,
      'trail', ${trail}, 'positions', ${positions}, 'keys', ${keys}, 'sizes', ${sizes})`;

/** What the replica that owns a subscription runs. */
export const deliveryFunctions = (schema: string): string => `
create function ${schema}.lock_subscription(of_subscription integer) returns void language sql as $$
  select pg_advisory_xact_lock(hashtext('${schema}.subscriptions'), of_subscription)
$$;

create function ${schema}.latest_progress(of_subscription integer) returns setof ${schema}.progress
language sql stable as $$
  select * from ${schema}.progress where subscription = of_subscription order by serial desc limit 1
$$;

create function ${schema}.set_progress(previous ${schema}.progress, new_pos bigint, new_open json) returns void
language plpgsql ${BY_INDEX} as $$
begin
  insert into ${schema}.progress values (previous.subscription, previous.serial + 1, new_pos, new_open);
  delete from ${schema}.progress where subscription = previous.subscription and serial = previous.serial;
end $$;

create function ${schema}.revise(of_producer text) returns void language sql as $$
  insert into ${schema}.producers (name) values (of_producer) on conflict (name) do update set revision = default
$$;

-- What a subscription is owed of a range of the log, as spans: the entries of a topic after low, up to high.
-- Each span has the route that it is counted under, and the routes that have had it already. There are such
-- routes only while the subscription has been wound back.
create function ${schema}.owed(s ${schema}.subscriptions, after bigint, upto bigint)
returns table (topic bigint, low bigint, high bigint, route integer, had text[])
language plpgsql stable ${BY_INDEX} set enable_nestloop = off as $$
#variable_conflict use_column
begin
  return query
  with hearing as materialized (
    select topic, r.route, origin, since, coalesce(until, ${END}) as until, ${RANK} as rank
    from (
      select topic, route, ${schema}.family(route) as family, recipient, is_unicast from (
        select topic, route, recipient, is_unicast from ${schema}.log
        where producer = s.producer and pos > after and pos <= upto group by 1, 2, 3, 4 offset 0) l offset 0) t
    join ${schema}.routes r on r.subscription = s.id and ${hears('s.service')}
  ), spans as (
    select topic, lag(high, 1, after) over (partition by topic order by high) as low, high from (
      select distinct topic, least(unnest(array[origin, since, until]), upto) as high from hearing) ends
    where high > after
  )
  select topic, low, high, ${routeOfRank('min(rank) filter (where high > since and high <= until)')},
    array_agg(route) filter (where high > origin and high <= since)
  from spans join hearing using (topic) group by topic, low, high having bool_or(high > since and high <= until);
end $$;

-- Lets the oldest exception of each of these keys go.
create function ${schema}.free_keys(of_subscription integer, keys text[]) returns void
language plpgsql ${BY_INDEX} as $$
begin
  update ${schema}.exceptions set is_held = false where is_held and ctid = any(array(
    select (
      select ctid from ${schema}.exceptions
      where key = k collate "C" and subscription = of_subscription and ${HOLDS_KEY} order by pos limit 1)
    from (select distinct unnest(keys) as k) each_key where k is not null));
end $$;

-- As free_keys, where exceptions may have been added ahead of one that had been let go.
create function ${schema}.reorder_keys(of_subscription integer, keys text[]) returns void
language plpgsql ${BY_INDEX} as $$
begin
  update ${schema}.exceptions set is_held = true where ctid = any(array(
    select e.ctid from (select distinct unnest(keys) as k) each_key, lateral (
      select ctid from ${schema}.exceptions
      where key = k collate "C" and subscription = of_subscription and ${HOLDS_KEY} and not is_held offset 0) e));
  perform ${schema}.free_keys(of_subscription, keys);
end $$;

-- Gives entries an exception each, unless they have one that is not finished. Each is held, so the caller
-- must free the keys that this returns.
create function ${schema}.add_exceptions(
  s ${schema}.subscriptions, positions bigint[], under_route integer, had_by text[], sent_to text
) returns text[] language plpgsql ${BY_INDEX} as $$
declare
  keys text[];
begin
  with added as (
    insert into ${schema}.exceptions as e (subscription, pos, topic, route, key, is_held, had, holder)
    select s.id, pos, topic, under_route, key, key is not null, had_by, sent_to
    from ${atEach('positions', `${schema}.log`, 'producer = s.producer')} l
    on conflict (subscription, pos) do update set holder = coalesce(excluded.holder, e.holder), is_held = excluded.is_held,
      (state, route, had, forgiven, crashes, failed_on) = (
        select 'ready', excluded.route, e.had || excluded.had, e.attempts, null, null where e.state = 'finished'
        union all
        select e.state, e.route, e.had, e.forgiven, e.crashes, e.failed_on where e.state <> 'finished')
    returning key
  )
  select array_agg(distinct key) into keys from added;
  return keys;
end $$;

-- Ends exceptions. Returns their keys. Two kinds stay for as long as their entries do: one that has ever
-- failed, for the history, and one that was adopted, since no route's range says that the service has had it.
create function ${schema}.finish(s ${schema}.subscriptions, positions bigint[]) returns text[]
language plpgsql ${BY_INDEX} as $$
declare
  keys text[];
begin
  with finished as materialized (
    select tid, key,
      attempts > 0 or crashes > 0 or pos <= (select origin from ${schema}.routes where id = e.route) as stays
    from ${atEach('positions', `${schema}.exceptions`, 'subscription = s.id')} e where state <> 'finished'
  ), kept as (
    update ${schema}.exceptions e set state = 'finished', attempts = attempts + 1, holder = null,
      had = array(select route from ${schema}.routes where id = e.route)
    where ctid = any(array(select tid from finished where stays))
  ), deleted as (
    delete from ${schema}.exceptions where ctid = any(array(select tid from finished where stays is not true))
  )
  select array_agg(key) into keys from finished;
  return keys;
end $$;

-- Makes the subscription's owner start again from the tables: its next exchange is refused. All that is
-- unfinished up to the subscription's position has an exception then. Returns that position.
create function ${schema}.fence(s ${schema}.subscriptions) returns bigint language plpgsql ${BY_INDEX} as $$
declare
  latest ${schema}.progress;
  keys text[];
  part json;
begin
  perform ${schema}.lock_producer(s.producer);
  perform ${schema}.lock_subscription(s.id);
  select * into latest from ${schema}.latest_progress(s.id);
  for part in select json_array_elements(latest.open) loop
    keys := keys || ${schema}.add_exceptions(
      s, ${schema}.positions_in(part), (part ->> 'route')::integer, null, part ->> 'holder');
  end loop;
  perform ${schema}.free_keys(s.id, keys);
  perform ${schema}.set_progress(latest, latest.pos, '[]');
  perform ${schema}.revise(s.producer);
  return latest.pos;
end $$;

-- Makes a replica the owner of a subscription, unless another is. Returns where it starts, or null.
-- A commit that is lost does no harm, since the server has then changed. successes are those of the replica's
-- last claim that it could not record. One that the subscription has yet to read gets a finished exception.
create function ${schema}.claim(of_subscription integer, by_replica text, of_round bigint, successes json) returns json
language plpgsql ${BY_INDEX} as $$
declare
  s ${schema}.subscriptions;
  reached bigint;
  this_round bigint;
  positions bigint[];
begin
  perform ${schema}.lock_producer(producer) from ${schema}.subscriptions where id = of_subscription;
  update ${schema}.subscriptions set owner = by_replica
  where id = of_subscription and coalesce(owner, by_replica) = by_replica returning * into s;
  if not found then return null; end if;
  reached := ${schema}.fence(s);
  -- A failover may have undone what listeners have committed, so no success from before it counts.
  insert into ${schema}.incarnation default values on conflict do nothing;
  select hashtextextended(token::text || xmin::text, s.round) & 281474976710655 into this_round from ${schema}.incarnation;
  if this_round = of_round and json_array_length(successes) > 0 then
    with known as materialized (
      select l.*, had from json_to_recordset(successes) x ("messageId" text, had text[]), lateral (
        select producer, pos, topic, key from ${schema}.log where message_id = x."messageId" collate "C" offset 0) l
      where producer = s.producer
    ), ahead as (
      insert into ${schema}.exceptions (subscription, pos, topic, route, key, is_held, state, attempts, had)
      select s.id, pos, topic, 0, key, false, 'finished', 1, had from known where pos > reached on conflict do nothing
    )
    select array_agg(pos) into positions from known;
    perform ${schema}.free_keys(s.id, ${schema}.finish(s, positions));
  else
    set local synchronous_commit = off;
  end if;
  return (
    select json_build_object('serial', serial, 'server', ${SERVER}, 'position', pos, 'round', this_round, 'groups', (
      select coalesce(json_agg(g), '[]') from (
        select e.route as "routeId", e.topic::text, state, l.route, other_routes::json as "otherRoutes", is_unicast as "isUnicast"
        from ${schema}.routes r, lateral (
          select route, topic, state, min(pos) as pos from ${schema}.exceptions
          where route = r.id and state in ('ready', 'waiting', 'retired') group by 1, 2, 3) e,
          lateral (select * from ${schema}.log where producer = s.producer and pos = e.pos offset 0) l
        where r.subscription = s.id) g))
    from ${schema}.latest_progress(s.id));
end $$;

create function ${schema}.release(of_subscription integer, by_replica text) returns void
language plpgsql ${BY_INDEX} as $$
begin
  perform ${schema}.lock_producer(producer), ${schema}.revise(producer) from ${schema}.subscriptions where id = of_subscription;
  set local synchronous_commit = off;
  update ${schema}.subscriptions set owner = null where id = of_subscription and owner = by_replica;
end $$;

-- Moves exceptions between ready, waiting and retired, as their handlers have come or gone. changes has the
-- new state and error by "route topic state". Returns where to go on, or null at the end.
create function ${schema}.restate(of_subscription integer, changes jsonb, after bigint) returns bigint
language plpgsql ${BY_INDEX} as $$
declare
  keys text[];
  upto bigint;
begin
  perform ${schema}.lock_subscription(of_subscription);
  with changed as (
    update ${schema}.exceptions set
      state = changes -> concat_ws(' ', route, topic, state) ->> 'state',
      error = changes -> concat_ws(' ', route, topic, state) ->> 'error'
    where ctid = any(array(
      select ctid from ${schema}.exceptions
      where subscription = of_subscription and pos > after and changes ? concat_ws(' ', route, topic, state)
      order by pos limit ${RESTATE_BATCH}))
    returning pos, key
  )
  select array_agg(distinct key), case when count(*) = ${RESTATE_BATCH} then max(pos) end into keys, upto from changed;
  perform ${schema}.reorder_keys(of_subscription, keys);
  return upto;
end $$;

-- The last position after this one that a route is owed, other than the blocked ones.
create function ${schema}.last_unblocked(of_subscription integer, after bigint, blocked integer[]) returns bigint
language plpgsql stable ${BY_INDEX} as $$
begin
  return (
    select max(pos) from (
      select pos, ${routeOfRank(`min(${RANK})`)} as route
      from ${schema}.subscriptions s, ${schema}.topics(s.producer, after) t, ${schema}.routes r
      where s.id = of_subscription and r.subscription = s.id and until is null and pos > since and ${hears('s.service')}
      group by pos) ends
    where route <> all(blocked));
end $$;

-- Writes what the owner has done since its last record.
create function ${schema}.record(s ${schema}.subscriptions, latest ${schema}.progress, given json) returns void
language plpgsql ${BY_INDEX} as $$
declare
  keys text[];
  part record;
begin
  for part in select * from json_to_recordset(given -> 'shelved') x (positions bigint[], route integer, had text[]) loop
    keys := keys || ${schema}.add_exceptions(s, part.positions, part.route, part.had, null);
  end loop;
  for part in
    select * from json_to_recordset(given -> 'changed') x ("position" bigint, key text, state text, attempts integer,
      crashes integer, error text, "failedOn" text, had text[], "delayMs" float8)
  loop
    update ${schema}.exceptions set
      state = part.state, attempts = part.attempts, crashes = part.crashes, error = part.error, had = part.had,
      failed_on = part."failedOn", holder = null, due_at = now() + part."delayMs" * interval '1 millisecond'
    where subscription = s.id and pos = part.position;
    if part.state = 'retired' then keys := keys || part.key; end if;
  end loop;
  if given ->> 'finished' <> '{}' then
    keys := keys || ${schema}.finish(s, (given ->> 'finished')::bigint[]);
  end if;
  if keys is not null then perform ${schema}.free_keys(s.id, keys); end if;
  perform ${schema}.set_progress(latest, (given ->> 'position')::bigint, given -> 'open');
  -- The next message of a key must not start before it is certain that the last will not come again.
  if not (given ->> 'endsKeys')::boolean then set local synchronous_commit = off; end if;
end $$;

-- One round trip of a subscription's owner: it records progress, fetches exceptions that are due, and reads
-- on in the log. Each row is a bundle of entries, as bundle.ts reads it, but the last says where things stand.
-- There are no rows at all if the owner has been fenced.
create function ${schema}.exchange(of_subscription integer, by_replica text, given json, wants json)
returns table (about json, headers text, payloads bytea)
language plpgsql ${BY_INDEX} as $$
#variable_conflict use_column
declare
  s ${schema}.subscriptions;
  latest ${schema}.progress;
  max_bytes bigint := (wants ->> 'bytes')::bigint;
  in_hand bigint[] := (wants ->> 'inHand')::bigint[];
  blocked integer[] := (wants ->> 'blocked')::integer[];
  has_exceptions boolean := (wants ->> 'hasExceptions')::boolean;
  after bigint := (wants ->> 'after')::bigint;
  head bigint;
  upto bigint;
  due_ms float8;
  finished jsonb;
  unfinished bigint[];
begin
  if given is not null then perform ${schema}.lock_subscription(of_subscription); end if;
  select * into s from ${schema}.subscriptions where id = of_subscription and owner = by_replica;
  select * into latest from ${schema}.latest_progress(s.id);
  if latest.serial is distinct from (wants ->> 'serial')::bigint or wants ->> 'server' <> ${SERVER} then return; end if;
  if given is not null then perform ${schema}.record(s, latest, given); end if;

  if has_exceptions and not s.is_paused and wants ->> 'routes' <> '{}' then
    return query
    select ${about('trail', 'array[pos]', 'array[key]', 'array[octet_length(payload)]')}, headers, payload from (
      select *, sum(size) over (order by turn, pos rows unbounded preceding) - size as bytes_before from (
        select e.pos, e.route as under, l.route, other_routes, is_unicast, l.key, headers, payload,
          octet_length(headers) + octet_length(payload) as size,
          row_number() over (partition by e.route order by e.due_at, e.pos) as turn,
          json_build_object('hasRow', true, 'attempts', attempts, 'forgiven', forgiven, 'crashes', crashes,
            'had', had, 'holder', holder, 'failedOn', failed_on, 'error', error) as trail
        from unnest((wants ->> 'routes')::integer[]) wanted, lateral (
          select * from ${schema}.exceptions
          where route = wanted and state = 'ready' and not is_held and due_at <= now()
            and pos + 0 <= after and pos not in (select unnest(in_hand))
          order by due_at, pos limit ${FETCH_BATCH}) e,
          lateral (select * from ${schema}.log where producer = s.producer and pos = e.pos offset 0) l) due
    ) sized where bytes_before < max_bytes;
    if found then due_ms := 0; else
      select extract(epoch from min(due_at) - clock_timestamp()) * 1000 into due_ms
      from ${schema}.routes r, lateral (
        select due_at from ${schema}.exceptions
        where route = r.id and state = 'ready' and not is_held and due_at > now() order by due_at limit 1) e
      where r.subscription = s.id;
      has_exceptions := exists (
        select from ${schema}.routes r, lateral (
          select from ${schema}.exceptions where route = r.id and ${HOLDS_KEY} limit 1) e
        where r.subscription = s.id);
    end if;
  end if;

  head := ${schema}.head(s.producer);
  upto := after;
  if head > after and not s.is_paused and (wants ->> 'entries')::integer > 0 then
    select max(pos) into upto from (
      select pos, total_bytes from ${schema}.log
      where producer = s.producer and pos > after order by pos limit (wants ->> 'entries')::integer) l
    where total_bytes < 2 * max_bytes + (
      select total_bytes from ${schema}.log where producer = s.producer and pos > after order by pos limit 1);
    -- An entry ahead of the position may have an exception, as after a replay. That is not fetched before the
    -- log has been read this far. It is then shelved again, which puts it behind the older ones of its key.
    select jsonb_object_agg(pos, coalesce(to_jsonb(had), '[]')) filter (where state = 'finished'),
      array_agg(pos) filter (where state <> 'finished')
    into finished, unfinished from ${schema}.exceptions where subscription = s.id and pos > after and pos <= upto;
    return query
    select ${about(
      `case when had is not null or had_too <> '[]' then
        json_build_object('had', coalesce(to_jsonb(had), '[]') || coalesce(had_too, '[]')) end`,
      'positions',
      'keys',
      'sizes',
    )},
      headers, payloads
    from (select topic, low, high, route as under, had from ${schema}.owed(s, after, upto)) o,
      lateral (select route, other_routes, is_unicast from ${inSpan(schema)} order by pos limit 1) l,
      lateral (
        select finished -> pos::text as had_too, array_agg(pos) as positions, array_agg(key) as keys,
          array_agg(octet_length(payload)) as sizes,
          string_agg(headers, chr(3)) filter (where not is_shelved) as headers,
          string_agg(payload, '') filter (where not is_shelved) as payloads
        from (
          select *, under = any(blocked) or (has_exceptions and key is not null and exists (
            select from ${schema}.exceptions e where e.key = log.key and subscription = s.id and ${HOLDS_KEY} offset 0)) as is_shelved
          from ${inSpan(schema)} and (unfinished is null or pos not in (select unnest(unfinished))) offset 0) entries
        group by had_too, is_shelved,
          case when octet_length(headers) + octet_length(payload) > ${BUNDLE.entryBytes} then -pos else total_bytes / ${BUNDLE.bytes} end) b
    union all
    select json_build_object('routeId', route, 'positions', array_agg(pos), 'keys', array_agg(key)), null, null
    from ${atEach('unfinished', `${schema}.exceptions`, 'subscription = s.id')} e where ${HOLDS_KEY} group by route;
  end if;
  return query select json_build_object(
    'upto', upto, 'head', greatest(head, upto), 'dueMs', due_ms, 'hasExceptions', has_exceptions, 'isPaused', s.is_paused),
    null, null::bytea;
end $$;
`;
