-- Stored format 2, as pg_dump wrote it, with a message in every state. It never changes.

SET check_function_bodies = false;

CREATE SCHEMA format_2;

CREATE TABLE format_2.subscriptions (
    id integer NOT NULL,
    producer text NOT NULL,
    service text NOT NULL,
    owner text,
    is_paused boolean DEFAULT false NOT NULL,
    round bigint DEFAULT floor((random() * ((2)::double precision ^ (48)::double precision))) NOT NULL
);

CREATE FUNCTION format_2.add_exceptions(s format_2.subscriptions, positions bigint[], under_route integer, had_by text[], sent_to text) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  keys text[];
begin
  with added as (
    insert into "format_2".exceptions as e (subscription, pos, topic, route, key, is_held, had, holder)
    select s.id, pos, topic, under_route, key, key is not null, had_by, sent_to
    from (select found.* from unnest(positions) wanted_pos, lateral (
    select ctid as tid, * from "format_2".log where producer = s.producer and pos = wanted_pos offset 0) found) l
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

CREATE FUNCTION format_2.address(of_producer text, of_route text, other_routes text, addressee text, unicast boolean, absent text[]) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  t record;
  error text;
  is_new boolean;
  of_topic bigint;
begin
  select of_route as route, "format_2".family(of_route) as family, unicast as is_unicast,
    "format_2".current_name(addressee) as recipient into t;
  if unicast then
    select * into t.recipient, error, is_new from "format_2".taker(of_producer, of_route, t.recipient, absent);
    -- Those that were parked for want of a taker go first.
    if is_new then perform "format_2".adopt(of_producer, absent, true, '{}'); end if;
  end if;
  if error is null and not exists (
    select from "format_2".subscriptions s join "format_2".routes r on r.subscription = s.id
    where s.producer = of_producer and until is null and ((r.family = t.family or (r.pattern is not null and not t.is_unicast and t.route ~ r.pattern))
    and coalesce(t.recipient, s.service) = s.service)
  ) then error := 'NO_ROUTE: No durable handler takes it.'; end if;
  of_topic := hashtextextended(json_build_array(of_producer, of_route, other_routes, addressee, t.recipient, unicast)::text, 0);
  return jsonb_build_object('topic', of_topic, 'recipient', t.recipient, 'error', error, 'nth',
    coalesce((select nth from "format_2".log where topic = of_topic order by pos desc limit 1), 0));
end $$;

CREATE FUNCTION format_2.addressee(headers text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
  select case when strpos(headers, ',"to":"') > 0
    then substring(headers from E',"to":("(?:[^"\\\\]|\\\\.)*")')::json #>> '{}' end
$$;

CREATE FUNCTION format_2.adopt(of_producer text, absent text[], only_unicasts boolean, chosen bigint[]) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  t record;
  heir record;
  addressed_to text;
  positions bigint[];
  freed bigint;
  total bigint := 0;
begin
  for t in
    select l.topic, route, "format_2".family(route) as family, recipient, is_unicast, headers
    from (select min(pos) as pos from "format_2".untaken where producer = of_producer group by topic) u,
      lateral (select * from "format_2".log where producer = of_producer and pos = u.pos offset 0) l
    where is_unicast or not only_unicasts order by l.pos
  loop
    perform "format_2".lock_producer(of_producer);
    addressed_to := t.recipient;
    if t.is_unicast then
      t.recipient := ("format_2".taker(of_producer, t.route, "format_2".current_name("format_2".addressee(t.headers)), absent)).taker;
    end if;
    -- A subscription comes to the entries after reads_from by itself, as it reads on in the log.
    for heir in
      select s, (min((2 * (r.until is not null)::integer + (r.route <> t.route)::integer)::bigint * 4294967296 + r.id) & 4294967295)::integer as route,
        case when addressed_to is distinct from t.recipient then 9223372036854775807 else min(origin) end as reads_from
      from "format_2".subscriptions s join "format_2".routes r on r.subscription = s.id
      where producer = of_producer and until is null and ((r.family = t.family or (r.pattern is not null and not t.is_unicast and t.route ~ r.pattern))
    and coalesce(t.recipient, s.service) = s.service) group by s.id
    loop
      with adopted as (
        update "format_2".untaken set adopters = adopters || (heir.s).id
        where topic = t.topic and (heir.s).id <> all(adopters) and (adopters = '{}' or not t.is_unicast)
          and (pos > heir.reads_from or parked_at > now() - interval '1 hour' or pos in (select unnest(chosen)))
        returning pos, adopters
      )
      select array_agg(pos) filter (where pos <= heir.reads_from), count(*) filter (where cardinality(adopters) = 1)
      into positions, freed from adopted;
      total := total + freed;
      continue when positions is null;
      perform "format_2".fence(heir.s);
      perform "format_2".reorder_keys((heir.s).id, "format_2".add_exceptions(heir.s, positions, heir.route, null, null));
    end loop;
  end loop;
  return total;
end $$;

CREATE FUNCTION format_2.append(of_producer text, names text[], first_unseen xid8, were_open xid8[], by_sequencer integer, absent text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  moment timestamptz := clock_timestamp();
  last record;
  is_all boolean;
begin
  select coalesce(max(pos), 0) as pos, coalesce(max(total_bytes), 0) as total_bytes,
    greatest(max(logged_at), moment) as logged_at into last
  from (select * from "format_2".log where producer = of_producer order by pos desc limit 1) newest;

  with committed as materialized (
    select tid, id, xid, due_at, size, null::bigint as stamp, created_at as committed_at
    from (
    select found.* from unnest(names) name, lateral (
      select ctid as tid, id, xid, due_at, created_at, octet_length(payload) + octet_length(headers) as size from "format_2".messages where producer = name and xid >= first_unseen offset 0) found
    union all
    select found.* from unnest(names) name, unnest(were_open) open_xid, lateral (
      select ctid as tid, id, xid, due_at, created_at, octet_length(payload) + octet_length(headers) as size from "format_2".messages where producer = name and xid = open_xid offset 0) found) m
    union all
    select tid, null, xid, null, null, stamp, committed_at
    from (
    select found.* from unnest(names) name, lateral (
      select ctid as tid, xid, stamp, committed_at from "format_2".commits where producer = name and xid >= first_unseen offset 0) found
    union all
    select found.* from unnest(names) name, unnest(were_open) open_xid, lateral (
      select ctid as tid, xid, stamp, committed_at from "format_2".commits where producer = name and xid = open_xid offset 0) found) c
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
    (select ctid, true, 0, id, octet_length(payload) + octet_length(headers), due_at, due_at from "format_2".timers
     where producer = of_producer and due_at <= moment order by due_at, id limit 2000)
  ), batch as materialized (
    select * from (
      select *, row_number() over in_turn as rank, sum(size) over in_turn - size as bytes_before,
        count(*) filter (where is_timer) over in_turn as timers_so_far
      from (
        select * from waiting order by turn, place, id
        limit (select least(greatest(count(*) / 10, 2000), 50000) from waiting)) first
      window in_turn as (order by turn, place, id rows unbounded preceding)
    ) ranked where bytes_before < 67108864 and (is_timer or timers_so_far < 2000)
  ), outcome as materialized (
    select (select count(*) from batch) = count(*) and count(*) filter (where is_timer) < 2000 as is_all from waiting
  ), messages_taken as (
    delete from "format_2".messages where ctid = any(array(select tid from batch where not is_timer))
  ), timers_taken as (
    delete from "format_2".timers where ctid = any(array(select tid from batch where is_timer))
  ), stamps_taken as (
    delete from "format_2".commits where ctid = any(array(select tid from committed, outcome where id is null and outcome.is_all))
  ), fresh as materialized (
    select *, "format_2".is_unicast(headers) as is_unicast, "format_2".addressee(headers) as addressee from (
      select rank, is_timer, size, committed_at, whole.*,
        row_number() over (partition by emit_id order by is_timer desc, rank) as use_of_id
      from batch, lateral (
        select due_at, message_id, emit_id, route, other_routes, key, headers, payload from "format_2".messages where ctid = tid and not is_timer
        union all
        select due_at, message_id, emit_id, route, other_routes, key, headers, payload from "format_2".timers where ctid = tid and is_timer offset 0) whole
    ) m
    where emit_id is null or is_timer or (use_of_id = 1 and not exists (
      select from (select producer from "format_2".log where emit_id = m.emit_id collate "C" offset 0) l where producer = of_producer
      union all
      select from (select producer from "format_2".timers where emit_id = m.emit_id collate "C" offset 0) t where producer = of_producer))
  ), scheduled as (
    insert into "format_2".timers (producer, due_at, message_id, emit_id, route, other_routes, key, headers, payload)
    select of_producer, due_at, message_id, emit_id, route, other_routes, key, headers, payload from fresh where due_at > moment order by rank
  ), due as materialized (
    select *, concat(is_unicast, chr(3), addressee, chr(3), other_routes, chr(3), route) as kind
    from fresh where due_at is null or due_at <= moment
  ), addresses as materialized (
    select jsonb_object_agg(kind, "format_2".address(of_producer, route, other_routes, addressee, is_unicast, absent)) as by_kind
    from (select distinct kind, route, other_routes, addressee, is_unicast from due) kinds
  ), entries as materialized (
    select *, (select by_kind from addresses) -> kind as address, last.pos + row_number() over in_turn as pos,
      last.total_bytes + sum(size + 256) over in_turn as total_bytes,
      row_number() over (partition by kind order by rank) as nth
    from due window in_turn as (order by rank rows unbounded preceding)
  ), logged as (
    insert into "format_2".log
      (producer, pos, topic, nth, total_bytes, logged_at, created_at, sequencer, is_unicast, recipient, message_id, emit_id, route, other_routes, key, headers, payload)
    select of_producer, pos, (address -> 'topic')::bigint, (address -> 'nth')::bigint + nth, total_bytes, last.logged_at,
      greatest(committed_at, due_at), by_sequencer, is_unicast, address ->> 'recipient', message_id, emit_id, route, other_routes, key, headers, payload
    from entries order by pos
  ), parked as (
    insert into "format_2".untaken (producer, pos, topic, error)
    select of_producer, pos, (address -> 'topic')::bigint, address ->> 'error' from entries where address ->> 'error' is not null
  )
  select outcome.is_all into is_all from outcome;
  return is_all;
end $$;

CREATE FUNCTION format_2.ask_for_stamp() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    AS $$
begin
  insert into "format_2".commits (producer, stamp) values (new.producer, '-1') on conflict do nothing;
  return null;
end $$;

CREATE FUNCTION format_2.backlogs(of_producer text) RETURNS TABLE(route integer, backlog numeric, parked numeric, retrying numeric, oldest timestamp with time zone)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
#variable_conflict use_column
begin
  return query
  with subscribers as materialized (
    select s.id, service, p.pos, p.open from "format_2".subscriptions s, "format_2".latest_progress(s.id) p
    where producer = of_producer
  ), own_routes as materialized (
    select r.*, service, greatest(s.pos, since) as after
    from subscribers s, lateral (select * from "format_2".routes where subscription = s.id offset 0) r
  ), ends as materialized (
    select * from "format_2".topics(of_producer, (select min(after) from own_routes where after < coalesce(until, 9223372036854775807)))
  ), unread as materialized (
    select array_agg(route) as routes, topic, after, upto, last_pos, last_nth from (
      select (min((2 * (r.until is not null)::integer + (r.route <> t.route)::integer)::bigint * 4294967296 + r.id) & 4294967295)::integer as route, topic, min(after) as after, max(least(until, t.pos)) as upto,
        t.pos as last_pos, t.nth as last_nth
      from own_routes r, lateral (select * from ends t where r.after < least(r.until, t.pos) and ((r.family = t.family or (r.pattern is not null and not t.is_unicast and t.route ~ r.pattern))
    and coalesce(t.recipient, r.service) = r.service) offset 0) t
      group by subscription, topic, t.pos, t.nth) ranges
    group by topic, after, upto, last_pos, last_nth
  ), parts (route, backlog, parked, retrying, oldest) as (
    select unnest(routes), 1 - first.nth + case when upto = last_pos then last_nth else
        (select nth from "format_2".log where topic = u.topic and pos <= upto order by pos desc limit 1) end,
      0::bigint, 0::bigint, first.pos
    from unread u, lateral (
      select pos, nth from "format_2".log where topic = u.topic and pos > after and pos <= upto order by pos limit 1) first
    union all
    -- An unread entry that has an exception is counted as that, below.
    select u.route, -count(*), 0, 0, null from subscribers s, lateral (
        select pos, topic from "format_2".exceptions where subscription = s.id and pos > s.pos and state <> 'finished' offset 0) e,
      lateral (
        select r.id as route from unread, own_routes r
        where topic = e.topic and e.pos > unread.after and e.pos <= upto and r.subscription = s.id and r.id = any(routes) offset 0) u
    group by u.route
    union all
    select part.route, part.count, 0, 0, part.oldest
    from subscribers, json_to_recordset(open) part (route integer, count bigint, oldest bigint) where part.count > 0
    union all
    select r.id, e.* from own_routes r, lateral (
      select count(*) filter (where state in ('ready', 'waiting')), count(*) filter (where state in ('parked', 'retired')),
        count(*) filter (where state = 'ready' and attempts > 0), min(pos) filter (where state in ('ready', 'waiting'))
      from "format_2".exceptions where route = r.id and state in ('ready', 'waiting', 'parked', 'retired')) e
  )
  select route, backlog, parked, retrying, (select created_at from "format_2".log where producer = of_producer and pos = oldest)
  from (
    select route, sum(backlog) as backlog, sum(parked) as parked, sum(retrying) as retrying, min(oldest) as oldest
    from parts group by route) sums;
end $$;

CREATE FUNCTION format_2.beat(of_replica text, own_name text, silent_ms double precision) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  of_producer text := "format_2".current_name(own_name);
  has_changed boolean;
begin
  set local synchronous_commit = off;
  has_changed := not exists (select from "format_2".members where id = of_replica and producer = of_producer);
  insert into "format_2".members values (of_replica, of_producer, clock_timestamp())
  on conflict (id) do update set producer = excluded.producer, seen_at = excluded.seen_at;
  -- A beat must never wait for a long operation.
  if not pg_try_advisory_xact_lock(hashtext('"format_2".producers'), hashtext(of_producer)) then return; end if;
  delete from "format_2".members where id in (
    select id from "format_2".members where producer = of_producer and seen_at < clock_timestamp() + -silent_ms * interval '1 millisecond' for update skip locked);
  has_changed := has_changed or found;
  update "format_2".subscriptions s set owner = null
  where producer = of_producer and owner is not null and not exists (select from "format_2".members where id = s.owner);
  if has_changed or found then perform "format_2".revise(of_producer); end if;
end $$;

CREATE FUNCTION format_2.cancel(of_producer text, of_message text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
  -- After a rename, the same id gives another messageId than the timer has.
  prefix text := "format_2".id_prefix(of_producer) || '/';
  of_emit text := case when starts_with(of_message, prefix) and right(of_message, 2) = '.0'
    then left(substr(of_message, length(prefix) + 1), -2) end;
  was_scheduled boolean;
begin
  perform "format_2".lock_producer(of_producer);
  delete from "format_2".timers where (message_id = of_message or emit_id = of_emit) and producer = of_producer;
  was_scheduled := found;
  delete from "format_2".messages
  where (message_id = of_message or emit_id = of_emit) and "format_2".current_name(producer) = of_producer
    and (due_at is not null or was_scheduled);
  return was_scheduled or (found and not exists (
    select from "format_2".log where message_id = of_message or (emit_id = of_emit and producer = of_producer)));
end $$;

CREATE FUNCTION format_2.claim(of_subscription integer, by_replica text, of_round bigint, successes json) RETURNS json
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  s "format_2".subscriptions;
  reached bigint;
  this_round bigint;
  positions bigint[];
begin
  perform "format_2".lock_producer(producer) from "format_2".subscriptions where id = of_subscription;
  update "format_2".subscriptions set owner = by_replica
  where id = of_subscription and coalesce(owner, by_replica) = by_replica returning * into s;
  if not found then return null; end if;
  reached := "format_2".fence(s);
  -- A failover may have undone what listeners have committed, so no success from before it counts.
  insert into "format_2".incarnation default values on conflict do nothing;
  select hashtextextended(token::text || xmin::text, s.round) & 281474976710655 into this_round from "format_2".incarnation;
  if this_round = of_round and json_array_length(successes) > 0 then
    with known as materialized (
      select l.*, had from json_to_recordset(successes) x ("messageId" text, had text[]), lateral (
        select producer, pos, topic, key from "format_2".log where message_id = x."messageId" collate "C" offset 0) l
      where producer = s.producer
    ), ahead as (
      insert into "format_2".exceptions (subscription, pos, topic, route, key, is_held, state, attempts, had)
      select s.id, pos, topic, 0, key, false, 'finished', 1, had from known where pos > reached on conflict do nothing
    )
    select array_agg(pos) into positions from known;
    perform "format_2".free_keys(s.id, "format_2".finish(s, positions));
  else
    set local synchronous_commit = off;
  end if;
  return (
    select json_build_object('serial', serial, 'server', extract(epoch from pg_postmaster_start_time())::text, 'position', pos, 'round', this_round, 'groups', (
      select coalesce(json_agg(g), '[]') from (
        select e.route as "routeId", e.topic::text, state, l.route, other_routes::json as "otherRoutes", is_unicast as "isUnicast"
        from "format_2".routes r, lateral (
          select route, topic, state, min(pos) as pos from "format_2".exceptions
          where route = r.id and state in ('ready', 'waiting', 'retired') group by 1, 2, 3) e,
          lateral (select * from "format_2".log where producer = s.producer and pos = e.pos offset 0) l
        where r.subscription = s.id) g))
    from "format_2".latest_progress(s.id));
end $$;

CREATE FUNCTION format_2.current_name(name text) RETURNS text
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
  return coalesce((select new_name from "format_2".renames where old_name = name), name);
end $$;

CREATE FUNCTION format_2.decide(s format_2.subscriptions, of_routes integer[], of_pos bigint, new_state text) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  keys text[];
  total bigint;
begin
  if of_pos is null and not exists (
    select from "format_2".exceptions where route = any(of_routes) and state in ('parked', 'retired')
  ) then return 0; end if;
  perform "format_2".fence(s);
  if new_state <> 'ready' and exists (
    select from "format_2".latest_progress(s.id) p, "format_2".owed(s, of_pos - 1, of_pos) o
    where of_pos > p.pos and o.route = any(of_routes)
  ) then perform "format_2".shelve(s, of_pos); end if;
  with decided as (
    update "format_2".exceptions set state = new_state, due_at = clock_timestamp(), forgiven = attempts,
      crashes = case when crashes is not null then 0 end,
      error = case when new_state = 'parked' then coalesce(error, 'Parked by an operator.') else error end
    where ctid = any(array(
      select ctid from "format_2".exceptions where of_pos is null and route = any(of_routes) and state in ('parked', 'retired')
      union all
      select ctid from "format_2".exceptions
      where subscription = s.id and pos = of_pos and route + 0 = any(of_routes) and state in ('ready', 'waiting', 'parked', 'retired')
        and (new_state <> 'ready' or state in ('parked', 'retired') or (state = 'ready' and attempts > 0))))
    returning key
  )
  select array_agg(distinct key), count(*) into keys, total from decided;
  perform "format_2".reorder_keys(s.id, keys);
  return total;
end $$;

CREATE TABLE format_2.log (
    pos bigint NOT NULL,
    topic bigint NOT NULL,
    nth bigint NOT NULL,
    total_bytes bigint NOT NULL,
    logged_at timestamp with time zone NOT NULL,
    created_at timestamp with time zone NOT NULL,
    sequencer integer NOT NULL,
    is_unicast boolean NOT NULL,
    producer text NOT NULL COLLATE pg_catalog."C",
    message_id text NOT NULL COLLATE pg_catalog."C",
    emit_id text COLLATE pg_catalog."C",
    route text NOT NULL,
    other_routes text,
    recipient text,
    key text COLLATE pg_catalog."C",
    headers text NOT NULL,
    payload bytea NOT NULL
);

CREATE FUNCTION format_2.deliveries_of(entry format_2.log) RETURNS json
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  t record;
begin
  select entry.route, "format_2".family(entry.route) as family, entry.recipient, entry.is_unicast into t;
  return (
    select coalesce(json_agg(d order by service), '[]') from (
      select service, coalesce(attempts, (state = 'finished')::integer) as attempts, error, state from (
        select service, e.attempts, e.error, case
            when e.state = 'ready' then case when e.is_held then 'held' when e.attempts > 0 then 'retrying' else 'pending' end
            when e.state = 'retired' then 'parked'
            when e.state is not null then e.state
            when h.is_owed or exists (
              select from json_array_elements(p.open) part where entry.pos = any("format_2".positions_in(part))
            ) then 'pending'
            when h.has_had or s.id = any(u.adopters) then 'finished'
          end as state
        from "format_2".subscriptions s cross join "format_2".latest_progress(s.id) p
        left join "format_2".exceptions e on e.subscription = s.id and e.pos = entry.pos
        left join "format_2".untaken u on u.producer = entry.producer and u.pos = entry.pos
        cross join lateral (
          select bool_or(entry.pos > greatest(since, p.pos)) as is_owed, bool_or(entry.pos > origin) as has_had
          from "format_2".routes r
          where r.subscription = s.id and entry.pos <= coalesce(until, 9223372036854775807) and ((r.family = t.family or (r.pattern is not null and not t.is_unicast and t.route ~ r.pattern))
    and coalesce(t.recipient, s.service) = s.service)) h
        where s.producer = entry.producer
      ) states where state is not null
      union all
      select null, 0, error, 'parked' from "format_2".untaken
      where producer = entry.producer and pos = entry.pos and adopters = '{}') d);
end $$;

CREATE FUNCTION format_2.drop_finished(of_subscription integer, other format_2.subscriptions) RETURNS void
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
begin
  delete from "format_2".exceptions e using "format_2".log l
  where subscription = of_subscription and state in ('ready', 'waiting', 'parked', 'retired') and l.producer = other.producer and l.pos = e.pos and coalesce(
    (select not state in ('ready', 'waiting', 'parked', 'retired') from "format_2".exceptions where subscription = other.id and pos = e.pos),
    exists (select from "format_2".untaken where producer = other.producer and pos = e.pos and other.id = any(adopters))
    or exists (
      select from "format_2".routes r, (select l.route, "format_2".family(l.route) as family, l.is_unicast, l.recipient) t
      where r.subscription = other.id and ((r.family = t.family or (r.pattern is not null and not t.is_unicast and t.route ~ r.pattern))
    and coalesce(t.recipient, other.service) = other.service) and e.pos > origin and e.pos <= coalesce(until, e.pos)));
end $$;

CREATE FUNCTION format_2.drop_if_empty(of_subscription integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
  if exists (select from "format_2".routes where subscription = of_subscription) then return; end if;
  delete from "format_2".exceptions where subscription = of_subscription;
  delete from "format_2".progress where subscription = of_subscription;
  delete from "format_2".subscriptions where id = of_subscription;
end $$;

CREATE FUNCTION format_2.exchange(of_subscription integer, by_replica text, given json, wants json) RETURNS TABLE(about json, headers text, payloads bytea)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
#variable_conflict use_column
declare
  s "format_2".subscriptions;
  latest "format_2".progress;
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
  if given is not null then perform "format_2".lock_subscription(of_subscription); end if;
  select * into s from "format_2".subscriptions where id = of_subscription and owner = by_replica;
  select * into latest from "format_2".latest_progress(s.id);
  if latest.serial is distinct from (wants ->> 'serial')::bigint or wants ->> 'server' <> extract(epoch from pg_postmaster_start_time())::text then return; end if;
  if given is not null then perform "format_2".record(s, latest, given); end if;

  if has_exceptions and not s.is_paused and wants ->> 'routes' <> '{}' then
    return query
    select json_build_object('routeId', under, 'route', route, 'otherRoutes', other_routes, 'isUnicast', is_unicast,
      'trail', trail, 'positions', array[pos], 'keys', array[key], 'sizes', array[octet_length(payload)]), headers, payload from (
      select *, sum(size) over (order by turn, pos rows unbounded preceding) - size as bytes_before from (
        select e.pos, e.route as under, l.route, other_routes, is_unicast, l.key, headers, payload,
          octet_length(headers) + octet_length(payload) as size,
          row_number() over (partition by e.route order by e.due_at, e.pos) as turn,
          json_build_object('hasRow', true, 'attempts', attempts, 'forgiven', forgiven, 'crashes', crashes,
            'had', had, 'holder', holder, 'failedOn', failed_on, 'error', error) as trail
        from unnest((wants ->> 'routes')::integer[]) wanted, lateral (
          select * from "format_2".exceptions
          where route = wanted and state = 'ready' and not is_held and due_at <= now()
            and pos + 0 <= after and pos not in (select unnest(in_hand))
          order by due_at, pos limit 512) e,
          lateral (select * from "format_2".log where producer = s.producer and pos = e.pos offset 0) l) due
    ) sized where bytes_before < max_bytes;
    if found then due_ms := 0; else
      select extract(epoch from min(due_at) - clock_timestamp()) * 1000 into due_ms
      from "format_2".routes r, lateral (
        select due_at from "format_2".exceptions
        where route = r.id and state = 'ready' and not is_held and due_at > now() order by due_at limit 1) e
      where r.subscription = s.id;
      has_exceptions := exists (
        select from "format_2".routes r, lateral (
          select from "format_2".exceptions where route = r.id and state in ('ready', 'waiting', 'parked') limit 1) e
        where r.subscription = s.id);
    end if;
  end if;

  head := "format_2".head(s.producer);
  upto := after;
  if head > after and not s.is_paused and (wants ->> 'entries')::integer > 0 then
    select max(pos) into upto from (
      select pos, total_bytes from "format_2".log
      where producer = s.producer and pos > after order by pos limit (wants ->> 'entries')::integer) l
    where total_bytes < 2 * max_bytes + (
      select total_bytes from "format_2".log where producer = s.producer and pos > after order by pos limit 1);
    -- An entry ahead of the position may have an exception, as after a replay. That is not fetched before the
    -- log has been read this far. It is then shelved again, which puts it behind the older ones of its key.
    select jsonb_object_agg(pos, coalesce(to_jsonb(had), '[]')) filter (where state = 'finished'),
      array_agg(pos) filter (where state <> 'finished')
    into finished, unfinished from "format_2".exceptions where subscription = s.id and pos > after and pos <= upto;
    return query
    select json_build_object('routeId', under, 'route', route, 'otherRoutes', other_routes, 'isUnicast', is_unicast,
      'trail', case when had is not null or had_too <> '[]' then
        json_build_object('had', coalesce(to_jsonb(had), '[]') || coalesce(had_too, '[]')) end, 'positions', positions, 'keys', keys, 'sizes', sizes),
      headers, payloads
    from (select topic, low, high, route as under, had from "format_2".owed(s, after, upto)) o,
      lateral (select route, other_routes, is_unicast from "format_2".log where topic = o.topic and pos > o.low and pos <= o.high order by pos limit 1) l,
      lateral (
        select finished -> pos::text as had_too, array_agg(pos) as positions, array_agg(key) as keys,
          array_agg(octet_length(payload)) as sizes,
          string_agg(headers, chr(3)) filter (where not is_shelved) as headers,
          string_agg(payload, '') filter (where not is_shelved) as payloads
        from (
          select *, under = any(blocked) or (has_exceptions and key is not null and exists (
            select from "format_2".exceptions e where e.key = log.key and subscription = s.id and state in ('ready', 'waiting', 'parked') offset 0)) as is_shelved
          from "format_2".log where topic = o.topic and pos > o.low and pos <= o.high and (unfinished is null or pos not in (select unnest(unfinished))) offset 0) entries
        group by had_too, is_shelved,
          case when octet_length(headers) + octet_length(payload) > 8192 then -pos else total_bytes / 32768 end) b
    union all
    select json_build_object('routeId', route, 'positions', array_agg(pos), 'keys', array_agg(key)), null, null
    from (select found.* from unnest(unfinished) wanted_pos, lateral (
    select ctid as tid, * from "format_2".exceptions where subscription = s.id and pos = wanted_pos offset 0) found) e where state in ('ready', 'waiting', 'parked') group by route;
  end if;
  return query select json_build_object(
    'upto', upto, 'head', greatest(head, upto), 'dueMs', due_ms, 'hasExceptions', has_exceptions, 'isPaused', s.is_paused),
    null, null::bytea;
end $$;

CREATE FUNCTION format_2.family(route text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
  select regexp_replace(route, E'^(\\x01[^\\x02]*)@[^@\\x02]*', E'\\1')
$$;

CREATE FUNCTION format_2.fence(s format_2.subscriptions) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  latest "format_2".progress;
  keys text[];
  part json;
begin
  perform "format_2".lock_producer(s.producer);
  perform "format_2".lock_subscription(s.id);
  select * into latest from "format_2".latest_progress(s.id);
  for part in select json_array_elements(latest.open) loop
    keys := keys || "format_2".add_exceptions(
      s, "format_2".positions_in(part), (part ->> 'route')::integer, null, part ->> 'holder');
  end loop;
  perform "format_2".free_keys(s.id, keys);
  perform "format_2".set_progress(latest, latest.pos, '[]');
  perform "format_2".revise(s.producer);
  return latest.pos;
end $$;

CREATE FUNCTION format_2.finish(s format_2.subscriptions, positions bigint[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  keys text[];
begin
  with finished as materialized (
    select tid, key,
      attempts > 0 or crashes > 0 or pos <= (select origin from "format_2".routes where id = e.route) as stays
    from (select found.* from unnest(positions) wanted_pos, lateral (
    select ctid as tid, * from "format_2".exceptions where subscription = s.id and pos = wanted_pos offset 0) found) e where state <> 'finished'
  ), kept as (
    update "format_2".exceptions e set state = 'finished', attempts = attempts + 1, holder = null,
      had = array(select route from "format_2".routes where id = e.route)
    where ctid = any(array(select tid from finished where stays))
  ), deleted as (
    delete from "format_2".exceptions where ctid = any(array(select tid from finished where stays is not true))
  )
  select array_agg(key) into keys from finished;
  return keys;
end $$;

CREATE FUNCTION format_2.forget(s format_2.subscriptions, of_routes integer[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  keys text[];
begin
  perform "format_2".fence(s);
  with gone as (delete from "format_2".exceptions where subscription = s.id and route + 0 = any(of_routes) returning key)
  select array_agg(distinct key) into keys from gone;
  perform "format_2".free_keys(s.id, keys);
  delete from "format_2".routes where id = any(of_routes);
  insert into "format_2".forgotten values (s.producer, s.service, "format_2".head(s.producer))
  on conflict (producer, service) do update set pos = excluded.pos;
  perform "format_2".drop_if_empty(s.id);
  perform "format_2".adopt(s.producer, '{}', true, '{}');
end $$;

CREATE FUNCTION format_2.free_keys(of_subscription integer, keys text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
begin
  update "format_2".exceptions set is_held = false where is_held and ctid = any(array(
    select (
      select ctid from "format_2".exceptions
      where key = k collate "C" and subscription = of_subscription and state in ('ready', 'waiting', 'parked') order by pos limit 1)
    from (select distinct unnest(keys) as k) each_key where k is not null));
end $$;

CREATE FUNCTION format_2.head(of_producer text) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
begin
  return coalesce((select pos from "format_2".log where producer = of_producer order by pos desc limit 1), 0);
end $$;

CREATE FUNCTION format_2.id_prefix(own_name text) RETURNS text
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
  select replace(replace(replace(name, '%', '%25'), '/', '%2F'), '#', '%23') || coalesce('#' || times + 1, '')
  from "format_2".current_name(own_name) name left join "format_2".vacated using (name)
$$;

CREATE FUNCTION format_2.is_unicast(headers text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
  select strpos(headers, ',"isUnicast":true') > 0
$$;

CREATE FUNCTION format_2.last_unblocked(of_subscription integer, after bigint, blocked integer[]) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
begin
  return (
    select max(pos) from (
      select pos, (min((2 * (r.until is not null)::integer + (r.route <> t.route)::integer)::bigint * 4294967296 + r.id) & 4294967295)::integer as route
      from "format_2".subscriptions s, "format_2".topics(s.producer, after) t, "format_2".routes r
      where s.id = of_subscription and r.subscription = s.id and until is null and pos > since and ((r.family = t.family or (r.pattern is not null and not t.is_unicast and t.route ~ r.pattern))
    and coalesce(t.recipient, s.service) = s.service)
      group by pos) ends
    where route <> all(blocked));
end $$;

CREATE TABLE format_2.progress (
    subscription integer NOT NULL,
    serial bigint NOT NULL,
    pos bigint NOT NULL,
    open json DEFAULT '[]'::json NOT NULL
);
ALTER TABLE ONLY format_2.progress ALTER COLUMN open SET STORAGE MAIN;

CREATE FUNCTION format_2.latest_progress(of_subscription integer) RETURNS SETOF format_2.progress
    LANGUAGE sql STABLE
    AS $$
  select * from "format_2".progress where subscription = of_subscription order by serial desc limit 1
$$;

CREATE FUNCTION format_2.leave(of_replica text, of_producer text) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
begin
  of_producer := "format_2".current_name(of_producer);
  perform "format_2".lock_producer(of_producer);
  delete from "format_2".members where id = of_replica;
  update "format_2".subscriptions set owner = null where producer = of_producer and owner = of_replica;
  perform "format_2".revise(of_producer);
end $$;

CREATE FUNCTION format_2.lock_producer(of_producer text) RETURNS void
    LANGUAGE sql
    AS $$
  select pg_advisory_xact_lock(hashtext('"format_2".producers'), hashtext(of_producer))
$$;

CREATE FUNCTION format_2.lock_subscription(of_subscription integer) RETURNS void
    LANGUAGE sql
    AS $$
  select pg_advisory_xact_lock(hashtext('"format_2".subscriptions'), of_subscription)
$$;

CREATE FUNCTION format_2.marked_by(of_service text, of_message text, of_name text) RETURNS text
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
  select handler from "format_2".marks where service = of_service and message_id = of_message and name = of_name
$$;

CREATE FUNCTION format_2.merge(other format_2.subscriptions, heir format_2.subscriptions) RETURNS void
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
declare
  head bigint := "format_2".head(heir.producer);
begin
  perform "format_2".shelve(other, head), "format_2".shelve(heir, head);
  perform "format_2".drop_finished(other.id, heir);
  perform "format_2".drop_finished(heir.id, other);
  delete from "format_2".exceptions e
  where subscription = other.id and exists (select from "format_2".exceptions where subscription = heir.id and pos = e.pos);

  update "format_2".exceptions e set subscription = heir.id, route = coalesce((
    select own.id from "format_2".routes theirs join "format_2".routes own using (route)
    where theirs.id = e.route and own.subscription = heir.id), e.route)
  where subscription = other.id;
  update "format_2".routes own set takes_one_way = own.takes_one_way or theirs.takes_one_way,
    origin = least(own.origin, theirs.origin),
    until = case when own.until is not null and theirs.until is not null then greatest(own.until, theirs.until) end,
    retired_at = case when theirs.until is not null then own.retired_at end
  from "format_2".routes theirs
  where own.subscription = heir.id and theirs.subscription = other.id and theirs.route = own.route;
  delete from "format_2".routes
  where subscription = other.id and route in (select route from "format_2".routes where subscription = heir.id);
  update "format_2".routes set subscription = heir.id, since = greatest(since, least(head, until))
  where subscription in (other.id, heir.id);
  update "format_2".untaken set adopters = array_replace(adopters, other.id, heir.id) where other.id = any(adopters);
  perform "format_2".reorder_keys(heir.id, array(
    select distinct key from "format_2".exceptions where subscription = heir.id and state in ('ready', 'waiting', 'parked')));
  update "format_2".subscriptions set is_paused = true where id = heir.id and other.is_paused;
  perform "format_2".drop_if_empty(other.id);
end $$;

CREATE FUNCTION format_2.move_log(old_producer text, new_producer text) RETURNS void
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
declare
  old_head bigint := "format_2".head(old_producer);
  seam bigint := least("format_2".position_at(new_producer, '-infinity'), (
    select min(least(origin, p.pos)) from "format_2".subscriptions s, "format_2".latest_progress(s.id) p, "format_2".routes
    where producer = new_producer and routes.subscription = s.id));
  shift bigint := seam - old_head;
  bytes_shift bigint := coalesce(
    (select total_bytes from "format_2".log where producer = new_producer order by pos limit 1)
    - (select total_bytes from "format_2".log where producer = old_producer and pos = old_head), 0);
  salt bigint := hashtextextended(gen_random_uuid()::text, 0);
  s "format_2".subscriptions;
begin
  for s in select * from "format_2".subscriptions where producer = old_producer loop
    perform "format_2".fence(s);
    -- In two steps, since a key is checked row by row.
    with moved as (delete from "format_2".exceptions where subscription = s.id returning *)
    insert into "format_2".exceptions
    select pos + shift, topic, due_at, -subscription, route, attempts, forgiven, crashes, is_held, state, key, had, holder, failed_on, error
    from moved;
    update "format_2".exceptions set subscription = s.id where subscription = -s.id;
    update "format_2".routes set origin = origin + shift, since = since + shift, until = until + shift where subscription = s.id;
    perform "format_2".set_progress(p, p.pos + shift, '[]') from "format_2".latest_progress(s.id) p;
  end loop;
  update "format_2".log set producer = new_producer, pos = pos + shift, total_bytes = total_bytes + bytes_shift,
    topic = hashint8extended(topic, salt)
  where producer = old_producer;
  update "format_2".untaken set producer = new_producer, pos = pos + shift, topic = hashint8extended(topic, salt)
  where producer = old_producer;
  update "format_2".exceptions set topic = hashint8extended(topic, salt)
  where subscription in (select id from "format_2".subscriptions where producer = old_producer);
  update "format_2".subscriptions set producer = new_producer where producer = old_producer;
  update "format_2".timers set producer = new_producer where producer = old_producer;
  with moved as (delete from "format_2".forgotten where producer = old_producer returning *)
  insert into "format_2".forgotten select new_producer, service, pos + shift from moved on conflict do nothing;
  update "format_2".members set producer = new_producer where producer = old_producer;
  delete from "format_2".producers where name = old_producer;
  perform "format_2".revise(new_producer);
end $$;

CREATE FUNCTION format_2.owed(s format_2.subscriptions, after bigint, upto bigint) RETURNS TABLE(topic bigint, low bigint, high bigint, route integer, had text[])
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    SET enable_nestloop TO 'off'
    AS $$
#variable_conflict use_column
begin
  return query
  with hearing as materialized (
    select topic, r.route, origin, since, coalesce(until, 9223372036854775807) as until, (2 * (r.until is not null)::integer + (r.route <> t.route)::integer)::bigint * 4294967296 + r.id as rank
    from (
      select topic, route, "format_2".family(route) as family, recipient, is_unicast from (
        select topic, route, recipient, is_unicast from "format_2".log
        where producer = s.producer and pos > after and pos <= upto group by 1, 2, 3, 4 offset 0) l offset 0) t
    join "format_2".routes r on r.subscription = s.id and ((r.family = t.family or (r.pattern is not null and not t.is_unicast and t.route ~ r.pattern))
    and coalesce(t.recipient, s.service) = s.service)
  ), spans as (
    select topic, lag(high, 1, after) over (partition by topic order by high) as low, high from (
      select distinct topic, least(unnest(array[origin, since, until]), upto) as high from hearing) ends
    where high > after
  )
  select topic, low, high, (min(rank) filter (where high > since and high <= until) & 4294967295)::integer,
    array_agg(route) filter (where high > origin and high <= since)
  from spans join hearing using (topic) group by topic, low, high having bool_or(high > since and high <= until);
end $$;

CREATE FUNCTION format_2.pattern(route text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $_$
  select E'^(?!\\x01)' || string_agg(
      case
        when word = '*' then E'[^.\\x02]*'
        when word = '>' and place = cardinality(words) then E'[^\\x02]*'
        else regexp_replace(word, E'[][\\\\^$.|?*+(){}]', E'\\\\\\&', 'g')
      end, '[.]' order by place)
    || regexp_replace(coalesce(substring(route from E'\\x02.*'), ''), E'[][\\\\^$.|?*+(){}]', E'\\\\\\&', 'g') || '$'
  from string_to_array(split_part(substr(route, 2), chr(2), 1), '.') words,
    unnest(words) with ordinality each_word (word, place)
  having left(route, 1) = chr(4)
$_$;

CREATE FUNCTION format_2.poll(own_name text, by_sequencer integer, known json, appends boolean, absent text[], notifies boolean) RETURNS json
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  of_producer text := "format_2".current_name(own_name);
  snapshot pg_snapshot := pg_current_snapshot();
  seen pg_snapshot := case when known ->> 'server' = extract(epoch from pg_postmaster_start_time())::text and known ->> 'producer' = of_producer
    then (known ->> 'seen')::pg_snapshot end;
  first_unseen xid8 := coalesce(pg_snapshot_xmax(seen), '0');
  were_open xid8[] := array(select pg_snapshot_xip(seen));
  names text[] := of_producer || array(select old_name from "format_2".renames where new_name = of_producer);
  after bigint := least(case when known ->> 'producer' = of_producer then (known ->> 'upto')::bigint end, "format_2".head(of_producer));
  is_all boolean := true;
begin
  if not appends then
    snapshot := seen;
  elsif exists (
    select found.* from unnest(names) name, lateral (
      select id from "format_2".messages where producer = name and xid >= first_unseen offset 0) found
    union all
    select found.* from unnest(names) name, unnest(were_open) open_xid, lateral (
      select id from "format_2".messages where producer = name and xid = open_xid offset 0) found)
    or (select due_at <= clock_timestamp() from "format_2".timers where producer = of_producer order by due_at limit 1)
  then
    perform "format_2".lock_producer(of_producer);
    -- A crash that loses this commit puts the messages back. The lock of NOTIFY is not held over a flush.
    set local synchronous_commit = off;
    -- A rename may have come first.
    is_all := "format_2".current_name(of_producer) = of_producer
      and "format_2".append(of_producer, names, first_unseen, were_open, by_sequencer, absent);
    if notifies then perform pg_notify('format_2', of_producer); end if;
  end if;
  return (
    with tail as materialized (
      select * from (
        select pos, topic, route, other_routes, recipient, is_unicast, sequencer,
          total_bytes - first_value(total_bytes) over (order by pos) as bytes_before
        from "format_2".log where producer = of_producer and pos > after order by pos limit 2000) l
      where bytes_before < 8388608
    )
    select json_build_object(
      'producer', of_producer, 'server', extract(epoch from pg_postmaster_start_time())::text, 'seen', case when is_all then snapshot else seen end::text,
      'revision', (select revision from "format_2".producers where name = of_producer),
      'after', after, 'upto', coalesce((select max(pos) from tail), after),
      'hasMore', not is_all or "format_2".head(of_producer) > coalesce((select max(pos) from tail), after),
      'timerMs', (
        select extract(epoch from due_at - clock_timestamp()) * 1000 from "format_2".timers
        where producer = of_producer order by due_at limit 1),
      'topics', (
        select coalesce(json_agg(t), '[]') from (
          select topic::text, route, other_routes::json as "otherRoutes", recipient, is_unicast as "isUnicast",
            count(*), own is not null as "isOwn",
            (select error from "format_2".untaken where producer = of_producer and pos = own) as error
          from (select *, max(pos) filter (where sequencer = by_sequencer) over (partition by topic) as own from tail) e
          group by topic, route, other_routes, recipient, is_unicast, own) t)));
end $$;

CREATE FUNCTION format_2.position_at(of_producer text, moment timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  high bigint := "format_2".head(of_producer);
  low bigint := coalesce((select pos - 1 from "format_2".log where producer = of_producer order by pos limit 1), 0);
  middle bigint;
begin
  while low < high loop
    middle := low + (high - low + 1) / 2;
    if (select logged_at < moment from "format_2".log where producer = of_producer and pos >= middle order by pos limit 1)
    then low := middle; else high := middle - 1; end if;
  end loop;
  return low;
end $$;

CREATE FUNCTION format_2.positions_in(part json) RETURNS bigint[]
    LANGUAGE sql IMMUTABLE
    AS $$
  select array(
    select sum(step) over (order by place)::bigint from unnest((part ->> 'steps')::bigint[]) with ordinality steps (step, place))
$$;

CREATE FUNCTION format_2.prune(of_producer text, after bigint, keep_ms double precision, keep_bytes bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  cutoff timestamptz := clock_timestamp() + -keep_ms * interval '1 millisecond';
  newest "format_2".log;
  upto bigint;
  removed bigint[];
begin
  select * into newest from "format_2".log where producer = of_producer order by pos desc limit 1;
  select max(pos) into upto from (
    select pos, logged_at, total_bytes from "format_2".log
    where producer = of_producer and pos > after and pos < newest.pos order by pos limit 2000) l
  where logged_at < cutoff or total_bytes <= newest.total_bytes - keep_bytes;
  if upto is null then return null; end if;
  perform "format_2".lock_producer(of_producer);
  set local synchronous_commit = off;

  with batch as materialized (
    select ctid as tid, pos, topic, route, recipient, is_unicast from "format_2".log
    where producer = of_producer and pos > after and pos <= upto
      and (emit_id is null or logged_at < clock_timestamp() - interval '1 day')
  ), subscribers as materialized (
    select s.id, service, p.pos, p.open from "format_2".subscriptions s, "format_2".latest_progress(s.id) p
    where producer = of_producer
  ), owed as materialized (
    select jsonb_object_agg(topic, jsonb_build_array(owed_after, owed_upto)) as by_topic from (
      select topic, min(greatest(s.pos, since)) as owed_after, max(coalesce(until, 9223372036854775807)) as owed_upto
      from subscribers s join "format_2".routes r on r.subscription = s.id and greatest(s.pos, since) < least(until, upto)
      join (select *, "format_2".family(route) as family from (select distinct on (topic) * from batch) b offset 0) t on ((r.family = t.family or (r.pattern is not null and not t.is_unicast and t.route ~ r.pattern))
    and coalesce(t.recipient, s.service) = s.service)
      group by topic) ranges
  ), gone as (
    delete from "format_2".log where ctid = any(array(
      select tid from (select *, (select by_topic from owed) -> topic::text as range from batch) b
      where (range is null or pos <= (range -> 0)::bigint or pos > (range -> 1)::bigint) and pos not in (
        select e.pos from subscribers s, lateral (
          select pos from "format_2".exceptions where subscription = s.id and pos > after and pos <= upto and state in ('ready', 'waiting', 'parked', 'retired') offset 0) e
        union all
        select unnest("format_2".positions_in(part)) from subscribers, json_array_elements(open) part
        where (part ->> 'oldest')::bigint <= upto
        union all
        select pos from "format_2".untaken where producer = of_producer and pos > after and pos <= upto and adopters = '{}')))
    returning pos
  )
  select array_agg(pos) into removed from gone;

  delete from "format_2".untaken where producer = of_producer and pos > after and pos <= upto and pos in (select unnest(removed));
  delete from "format_2".exceptions where ctid = any(array(
    select e.ctid from "format_2".subscriptions s, lateral (
      select ctid, pos from "format_2".exceptions where subscription = s.id and pos > after and pos <= upto offset 0) e
    where producer = of_producer and e.pos in (select unnest(removed))));
  return upto;
end $$;

CREATE FUNCTION format_2.prune_routes(of_producer text, keep_ms double precision) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
begin
  perform "format_2".lock_producer(of_producer);
  delete from "format_2".routes r using "format_2".subscriptions s, "format_2".latest_progress(s.id) p
  where producer = of_producer and s.id = r.subscription and retired_at < clock_timestamp() + -keep_ms * interval '1 millisecond' and not takes_one_way
    and until <= p.pos and json_array_length(open) = 0
    and not exists (select from "format_2".exceptions where route = r.id and state in ('ready', 'waiting', 'parked', 'retired'));
  if found then perform "format_2".revise(of_producer); end if;
end $$;

CREATE FUNCTION format_2.record(s format_2.subscriptions, latest format_2.progress, given json) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  keys text[];
  part record;
begin
  for part in select * from json_to_recordset(given -> 'shelved') x (positions bigint[], route integer, had text[]) loop
    keys := keys || "format_2".add_exceptions(s, part.positions, part.route, part.had, null);
  end loop;
  for part in
    select * from json_to_recordset(given -> 'changed') x ("position" bigint, key text, state text, attempts integer,
      crashes integer, error text, "failedOn" text, had text[], "delayMs" float8)
  loop
    update "format_2".exceptions set
      state = part.state, attempts = part.attempts, crashes = part.crashes, error = part.error, had = part.had,
      failed_on = part."failedOn", holder = null, due_at = now() + part."delayMs" * interval '1 millisecond'
    where subscription = s.id and pos = part.position;
    if part.state = 'retired' then keys := keys || part.key; end if;
  end loop;
  if given ->> 'finished' <> '{}' then
    keys := keys || "format_2".finish(s, (given ->> 'finished')::bigint[]);
  end if;
  if keys is not null then perform "format_2".free_keys(s.id, keys); end if;
  perform "format_2".set_progress(latest, (given ->> 'position')::bigint, given -> 'open');
  -- The next message of a key must not start before it is certain that the last will not come again.
  if not (given ->> 'endsKeys')::boolean then set local synchronous_commit = off; end if;
end $$;

CREATE FUNCTION format_2.release(of_subscription integer, by_replica text) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
begin
  perform "format_2".lock_producer(producer), "format_2".revise(producer) from "format_2".subscriptions where id = of_subscription;
  set local synchronous_commit = off;
  update "format_2".subscriptions set owner = null where id = of_subscription and owner = by_replica;
end $$;

CREATE FUNCTION format_2.rename(old_service text, new_service text) RETURNS boolean
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
declare
  is_known boolean := exists (select from "format_2".subscriptions where old_service in (producer, service))
    or exists (select from "format_2".producers where name = old_service)
    or exists (select from "format_2".messages where producer = old_service)
    or exists (select from "format_2".marks where service = old_service);
  salt bigint := hashtextextended(gen_random_uuid()::text, 0);
  pair record;
begin
  if not is_known then return false; end if;
  perform "format_2".lock_producer(name)
  from (select name from "format_2".producers union select old_service union select new_service order by 1) names;
  delete from "format_2".renames where old_name = new_service;
  update "format_2".renames set new_name = new_service where new_name = old_service;
  insert into "format_2".renames values (old_service, new_service)
  on conflict (old_name) do update set new_name = new_service;
  insert into "format_2".vacated values (old_service, 1) on conflict (name) do update set times = vacated.times + 1;
  if exists (select from "format_2".producers where name = old_service) then
    perform "format_2".move_log(old_service, new_service);
  end if;

  -- The subscription that has been running under the new names is the heir.
  loop
    select other, heir into pair from "format_2".subscriptions other join "format_2".subscriptions heir
      on heir.producer = other.producer and "format_2".current_name(heir.service) = "format_2".current_name(other.service)
      and (heir.service <> old_service, heir.id) > (other.service <> old_service, other.id)
    limit 1;
    exit when not found;
    perform "format_2".merge(pair.other, pair.heir);
  end loop;
  perform "format_2".fence(s) from "format_2".subscriptions s where service = old_service;
  update "format_2".subscriptions set service = new_service where service = old_service;
  with moved as (delete from "format_2".forgotten where service = old_service returning *)
  insert into "format_2".forgotten select producer, new_service, pos from moved on conflict do nothing;
  with readdressed as (
    update "format_2".log set recipient = new_service, topic = hashint8extended(topic, salt)
    where recipient = old_service returning producer, pos, topic
  ), parked as (
    update "format_2".untaken u set topic = r.topic from readdressed r where (u.producer, u.pos) = (r.producer, r.pos)
  )
  update "format_2".exceptions e set topic = r.topic from readdressed r join "format_2".subscriptions s using (producer)
  where (e.subscription, e.pos) = (s.id, r.pos);

  with moved as (delete from "format_2".marks where service = old_service returning *)
  insert into "format_2".marks select new_service, message_id, name, handler, created_at from moved on conflict do nothing;
  perform "format_2".adopt(name, '{}', false, '{}') from "format_2".producers;
  update "format_2".producers set revision = default;
  return true;
end $$;

CREATE FUNCTION format_2.reorder_keys(of_subscription integer, keys text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
begin
  update "format_2".exceptions set is_held = true where ctid = any(array(
    select e.ctid from (select distinct unnest(keys) as k) each_key, lateral (
      select ctid from "format_2".exceptions
      where key = k collate "C" and subscription = of_subscription and state in ('ready', 'waiting', 'parked') and not is_held offset 0) e));
  perform "format_2".free_keys(of_subscription, keys);
end $$;

CREATE FUNCTION format_2.replay(s format_2.subscriptions, of_routes integer[], moment timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  start bigint;
begin
  perform "format_2".lock_producer(s.producer);
  start := "format_2".position_at(s.producer, moment);
  perform "format_2".wind_back(s, start);
  update "format_2".routes set origin = least(origin, start), since = least(since, start)
  where id = any(of_routes) and until is null;
  -- What a route that has gone once had must not keep its successor from getting it again.
  update "format_2".routes set origin = since where subscription = s.id and until is not null;
  update "format_2".exceptions set had = case when state <> 'finished' then
    nullif(array(select unnest(had) except select route from "format_2".routes where id = any(of_routes)), '{}') end
  where subscription = s.id and pos > start and had is not null;
  update "format_2".subscriptions set round = default where id = s.id;
end $$;

CREATE FUNCTION format_2.restate(of_subscription integer, changes jsonb, after bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  keys text[];
  upto bigint;
begin
  perform "format_2".lock_subscription(of_subscription);
  with changed as (
    update "format_2".exceptions set
      state = changes -> concat_ws(' ', route, topic, state) ->> 'state',
      error = changes -> concat_ws(' ', route, topic, state) ->> 'error'
    where ctid = any(array(
      select ctid from "format_2".exceptions
      where subscription = of_subscription and pos > after and changes ? concat_ws(' ', route, topic, state)
      order by pos limit 10000))
    returning pos, key
  )
  select array_agg(distinct key), case when count(*) = 10000 then max(pos) end into keys, upto from changed;
  perform "format_2".reorder_keys(of_subscription, keys);
  return upto;
end $$;

CREATE FUNCTION format_2.retire(of_route integer) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  s "format_2".subscriptions;
begin
  select * into s from "format_2".subscriptions where id = (select subscription from "format_2".routes where id = of_route);
  if not found then return; end if;
  perform "format_2".fence(s);
  update "format_2".routes set until = "format_2".head(s.producer), retired_at = now() where id = of_route and until is null;
end $$;

CREATE FUNCTION format_2.revise(of_producer text) RETURNS void
    LANGUAGE sql
    AS $$
  insert into "format_2".producers (name) values (of_producer) on conflict (name) do update set revision = default
$$;

CREATE FUNCTION format_2.set_paused(s format_2.subscriptions, paused boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
  perform "format_2".lock_producer(s.producer);
  update "format_2".subscriptions set is_paused = paused where id = s.id;
  perform "format_2".revise(s.producer);
end $$;

CREATE FUNCTION format_2.set_progress(previous format_2.progress, new_pos bigint, new_open json) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
begin
  insert into "format_2".progress values (previous.subscription, previous.serial + 1, new_pos, new_open);
  delete from "format_2".progress where subscription = previous.subscription and serial = previous.serial;
end $$;

CREATE FUNCTION format_2.shelve(s format_2.subscriptions, upto bigint) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  after bigint := "format_2".fence(s);
  step bigint;
  keys text[];
  part record;
begin
  while after < upto loop
    select coalesce(max(pos), upto) into step from (
      select pos from "format_2".log where producer = s.producer and pos > after and pos <= upto order by pos limit 50000) l;
    keys := null;
    for part in select route, had, array(select pos from "format_2".log where topic = o.topic and pos > o.low and pos <= o.high) as positions from "format_2".owed(s, after, step) o loop
      keys := keys || "format_2".add_exceptions(s, part.positions, part.route, part.had, null);
    end loop;
    perform "format_2".free_keys(s.id, keys);
    after := step;
  end loop;
  perform "format_2".set_progress(p, after, '[]') from "format_2".latest_progress(s.id) p;
end $$;

CREATE FUNCTION format_2.stamp() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    AS $$
declare
  stamped_at pg_catalog.int8;
  stack pg_catalog.text;
begin
  get diagnostics stack = pg_context;
  insert into "format_2".commits (producer, stamp) values (new.producer, pg_catalog.nextval('"format_2".messages_id_seq'))
  returning cmin::pg_catalog.text::pg_catalog.int8 into stamped_at;
  if (stamped_at operator(pg_catalog.-) new.cmin::pg_catalog.text::pg_catalog.int8) operator(pg_catalog.>) 1 or (pg_catalog.strpos(stack, pg_catalog.chr(10)) operator(pg_catalog.>) 0
  or pg_catalog.current_query() operator(pg_catalog.~*) '[[:<:]]set[[:>:]].*constraints') then
    perform "format_2".stamp_again(new, new.cmin::pg_catalog.text::pg_catalog.int8, stamped_at, stack);
  end if;
  return null;
end $$;

CREATE TABLE format_2.commits (
    producer text NOT NULL,
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    stamp bigint NOT NULL,
    committed_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);

CREATE FUNCTION format_2.stamp_again(request format_2.commits, asked_at bigint, stamped_at bigint, stack text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
  this_statement text := extract(epoch from statement_timestamp());
  notes jsonb := nullif(current_setting('kino.stamps', true), '')::jsonb -> this_statement;
  -- A round that a function of the app's has caused is certain not to be the last, and does not count.
  rounds integer := coalesce(notes['rounds']::integer, 0) + (stack !~* '[[:<:]]set[[:>:]].*constraints')::integer;
  app_wrote_by bigint := case when notes['next_write']::bigint = stamped_at then notes['app_wrote_by']::bigint else stamped_at end;
  is_last boolean := app_wrote_by <= asked_at and not ((pg_catalog.strpos(stack, pg_catalog.chr(10)) operator(pg_catalog.>) 0
  or pg_catalog.current_query() operator(pg_catalog.~*) '[[:<:]]set[[:>:]].*constraints') and rounds < 100);
  inserted_at bigint;
begin
  if rounds > 10000 then
    raise program_limit_exceeded using message =
      'Deferred triggers are still writing after 10000 rounds, so a durable message cannot take its place in the order of its key. '
      'If you have put one on the table "format_2".commits, drop it.';
  end if;
  set constraints "format_2".stamp deferred;
  insert into "format_2".commits (producer, stamp)
  values (request.producer, case when is_last then nextval('"format_2".messages_id_seq') else request.stamp - 1 end)
  returning cmin::text::bigint into inserted_at;
  perform set_config('kino.stamps', jsonb_build_object(this_statement, jsonb_build_object(
    'rounds', rounds, 'app_wrote_by', app_wrote_by, 'next_write', inserted_at + (inserted_at - stamped_at)))::text, true);
end $$;

CREATE FUNCTION format_2.subscribe(of_producer text, of_service text, offers json, absent text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  s "format_2".subscriptions;
  offer record;
  known "format_2".routes;
  start bigint;
begin
  perform "format_2".lock_producer(of_producer);
  if "format_2".current_name(of_producer) <> of_producer then
    perform "format_2".subscribe("format_2".current_name(of_producer), of_service, offers, absent);
    return;
  end if;
  of_service := "format_2".current_name(of_service);
  select * into s from "format_2".subscriptions where producer = of_producer and service = of_service;
  if not found then
    -- A service that has only just left may be restarting, unless this producer, or all others, have forgotten it.
    if offers -> 0 ->> 'isGone' = 'true' and exists (
      select from "format_2".forgotten where service = of_service
        and (producer = of_producer or not exists (select from "format_2".subscriptions where service = of_service)))
    then return; end if;
    insert into "format_2".subscriptions (producer, service) values (of_producer, of_service) returning * into s;
    insert into "format_2".progress (subscription, serial, pos) values (s.id, 1, "format_2".head(of_producer));
  end if;
  for offer in select * from json_to_recordset(offers) o (route text, traits integer, "ageMs" float8) loop
    select * into known from "format_2".routes where subscription = s.id and route = offer.route;
    if not found then
      start := case when offer.traits & 2048 > 0 then "format_2".position_at(of_producer, '-infinity')
        else greatest("format_2".position_at(of_producer, clock_timestamp() + -offer."ageMs" * interval '1 millisecond'),
          (select pos from "format_2".forgotten where producer = of_producer and service = of_service)) end;
      perform "format_2".wind_back(s, start);
      insert into "format_2".routes (subscription, route, family, pattern, traits, origin, since)
      values (s.id, offer.route, "format_2".family(offer.route), "format_2".pattern(offer.route), offer.traits, start, start);
    else
      if known.until is not null then perform "format_2".wind_back(s, known.until); end if;
      update "format_2".routes set traits = offer.traits, until = null, retired_at = null where id = known.id;
    end if;
  end loop;
  perform "format_2".adopt(of_producer, absent, false, '{}');
  perform "format_2".revise(of_producer);
end $$;

CREATE FUNCTION format_2.taker(of_producer text, of_route text, addressee text, absent text[], OUT taker text, OUT error text, OUT is_new boolean) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  able "format_2".routes[] := array(
    select r from "format_2".subscriptions s join "format_2".routes r on r.subscription = s.id
    where producer = of_producer and service = coalesce(addressee, service)
      and family = "format_2".family(of_route) and traits & 128 = 0);
  rivals text[];
  are_shared boolean;
begin
  select service into taker from unnest(able) r join "format_2".subscriptions s on s.id = r.subscription
  where takes_one_way and (until is null or traits & 256 = 0) order by r.id limit 1;
  is_new := false;
  if taker is not null then return; end if;

  -- As for any unicast, a handler that is made for requests outranks an event handler.
  select array_agg(service order by first_id), is_shared into rivals, are_shared from (
    select service, min(r.id) as first_id, traits & 1 as answers, traits & 256 > 0 as is_shared
    from unnest(able) r join "format_2".subscriptions s on s.id = r.subscription where until is null group by 1, 3, 4
  ) offers group by answers, is_shared order by answers desc, is_shared limit 1;
  if rivals is null then
    select '', 'NO_ROUTE: No durable handler takes it.' into taker, error;
  elsif cardinality(rivals) > 1 and not are_shared and (rivals[1] = any(absent) or not rivals[2:] <@ absent) then
    select '', 'AMBIGUOUS_ROUTE: Several services handle it: "' || array_to_string(rivals, '", "') || '".' into taker, error;
  else
    select rivals[1], addressee is null into taker, is_new;
    update "format_2".routes r set takes_one_way = (service = taker) from "format_2".subscriptions s
    where is_new and s.id = r.subscription and r.id = any(array(select id from unnest(able)));
  end if;
end $$;

CREATE FUNCTION format_2.topics(of_producer text, after bigint) RETURNS TABLE(topic bigint, pos bigint, nth bigint, route text, family text, recipient text, is_unicast boolean)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
#variable_conflict use_column
begin
  if "format_2".head(of_producer) - after <= 2000 then
    return query select topic, pos, nth, route, "format_2".family(route), recipient, is_unicast from (
      select distinct on (topic) topic, pos, nth, route, recipient, is_unicast
      from (select * from "format_2".log where producer = of_producer and pos > after offset 0) tail
      order by topic, pos desc) t;
    return;
  end if;
  return query
  with recursive ends as (
    (select topic, pos, nth, route, recipient, is_unicast, producer from "format_2".log
     where topic <= 9223372036854775807 order by topic desc, pos desc limit 1)
    union all
    select previous.* from ends, lateral (
      select topic, pos, nth, route, recipient, is_unicast, producer from "format_2".log
      where topic < ends.topic order by topic desc, pos desc limit 1) previous
  )
  select topic, pos, nth, route, "format_2".family(route), recipient, is_unicast
  from ends where producer = of_producer and pos > after;
end $$;

CREATE FUNCTION format_2.wind_back(s format_2.subscriptions, new_pos bigint) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
declare
  old_pos bigint := "format_2".fence(s);
begin
  update "format_2".routes set since = greatest(since, least(old_pos, until)) where subscription = s.id;
  perform "format_2".set_progress(p, least(old_pos, new_pos), '[]') from "format_2".latest_progress(s.id) p;
end $$;

CREATE TABLE format_2.exceptions (
    pos bigint NOT NULL,
    topic bigint NOT NULL,
    due_at timestamp with time zone DEFAULT now() NOT NULL,
    subscription integer NOT NULL,
    route integer NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    forgiven integer DEFAULT 0 NOT NULL,
    crashes integer,
    is_held boolean NOT NULL,
    state text DEFAULT 'ready'::text NOT NULL,
    key text COLLATE pg_catalog."C",
    had text[],
    holder text,
    failed_on text,
    error text
);

CREATE TABLE format_2.forgotten (
    producer text NOT NULL,
    service text NOT NULL,
    pos bigint NOT NULL
);

CREATE TABLE format_2.format (
    version integer NOT NULL
);

CREATE UNLOGGED TABLE format_2.incarnation (
    is_sole boolean DEFAULT true NOT NULL,
    token uuid DEFAULT gen_random_uuid() NOT NULL
);

CREATE TABLE format_2.marks (
    service text NOT NULL,
    message_id text NOT NULL,
    name text NOT NULL,
    handler text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE format_2.members (
    id text NOT NULL,
    producer text NOT NULL,
    seen_at timestamp with time zone NOT NULL
);

CREATE TABLE format_2.messages (
    id bigint NOT NULL,
    producer text NOT NULL,
    message_id text NOT NULL,
    route text NOT NULL,
    key text,
    headers text NOT NULL,
    payload bytea NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    due_at timestamp with time zone,
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    emit_id text,
    other_routes text
);

CREATE SEQUENCE format_2.messages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER SEQUENCE format_2.messages_id_seq OWNED BY format_2.messages.id;

CREATE TABLE format_2.producers (
    name text NOT NULL,
    revision uuid DEFAULT gen_random_uuid() NOT NULL
);

CREATE TABLE format_2.renames (
    old_name text NOT NULL,
    new_name text NOT NULL
);

CREATE TABLE format_2.routes (
    id integer NOT NULL,
    subscription integer NOT NULL,
    route text NOT NULL,
    family text NOT NULL,
    pattern text,
    traits integer NOT NULL,
    origin bigint NOT NULL,
    since bigint NOT NULL,
    until bigint,
    retired_at timestamp with time zone,
    takes_one_way boolean DEFAULT false NOT NULL
);

ALTER TABLE format_2.routes ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME format_2.routes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

ALTER TABLE format_2.subscriptions ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME format_2.subscriptions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE format_2.timers (
    id bigint NOT NULL,
    producer text NOT NULL,
    due_at timestamp with time zone NOT NULL,
    message_id text NOT NULL COLLATE pg_catalog."C",
    emit_id text COLLATE pg_catalog."C",
    route text NOT NULL,
    other_routes text,
    key text COLLATE pg_catalog."C",
    headers text NOT NULL,
    payload bytea NOT NULL
);

ALTER TABLE format_2.timers ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME format_2.timers_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE format_2.untaken (
    producer text NOT NULL COLLATE pg_catalog."C",
    pos bigint NOT NULL,
    topic bigint NOT NULL,
    error text NOT NULL,
    adopters integer[] DEFAULT '{}'::integer[] NOT NULL,
    parked_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);

CREATE TABLE format_2.vacated (
    name text NOT NULL,
    times integer NOT NULL
);

ALTER TABLE ONLY format_2.messages ALTER COLUMN id SET DEFAULT nextval('format_2.messages_id_seq'::regclass);

INSERT INTO format_2.commits VALUES ('orders', '775', -15, '2027-01-01 07:39:35.927351+00');
INSERT INTO format_2.commits VALUES ('orders', '775', 16, '2027-01-01 07:39:35.92753+00');

INSERT INTO format_2.exceptions VALUES (5, 2034745830608902252, '2027-01-01 07:42:46.699909+00', 4, 4, 1, 0, NULL, false, 'ready', 'b', NULL, NULL, 'audit-ec2610fc69c3', 'HANDLER_FAILED: The handler of "stock.moved" on audit-ec2610fc69c3 failed: Internal server error');
INSERT INTO format_2.exceptions VALUES (3, -1862017539416226876, '2027-01-01 07:39:35.766371+00', 3, 3, 0, 0, NULL, true, 'ready', 'a', NULL, NULL, NULL, NULL);
INSERT INTO format_2.exceptions VALUES (2, -1862017539416226876, '2027-01-01 07:39:35.766371+00', 3, 3, 1, 0, NULL, false, 'parked', 'a', NULL, NULL, 'post-4937f997c18d', 'HANDLER_FAILED: The handler of "orders.placed@1" on post-4937f997c18d failed: Internal server error');
INSERT INTO format_2.exceptions VALUES (7, 2034745830608902252, '2027-01-01 07:39:35.855082+00', 4, 4, 0, 0, NULL, false, 'ready', NULL, NULL, NULL, NULL, NULL);
INSERT INTO format_2.exceptions VALUES (8, 2034745830608902252, '2027-01-01 07:39:35.858928+00', 4, 4, 0, 0, NULL, false, 'discarded', NULL, NULL, NULL, NULL, NULL);

INSERT INTO format_2.format VALUES (2);

INSERT INTO format_2.incarnation VALUES (true, '8135ee1d-1447-4ead-85da-b8555550b862');

INSERT INTO format_2.log VALUES (1, -1862017539416226876, 1, 411, '2027-01-01 07:39:35.697533+00', '2027-01-01 07:39:34.810885+00', 713615509, false, 'orders', 'orders-6f0ccdf2b282.1', NULL, 'orders.placed@2', '["\u0001orders.placed@1"]', NULL, 'a', '{"origin":{"id":"orders-6f0ccdf2b282","service":"orders","serial":1},"codec":"msgpack","metadata":"{\"tenant\":\"acme\"}","ends":[5,19]}', '\x81a269640082a2696400a26174d6ff00000000');
INSERT INTO format_2.log VALUES (2, -1862017539416226876, 2, 826, '2027-01-01 07:39:35.697533+00', '2027-01-01 07:39:34.815561+00', 713615509, false, 'orders', 'orders-6f0ccdf2b282.3', NULL, 'orders.placed@2', '["\u0001orders.placed@1"]', NULL, 'a', '{"origin":{"id":"orders-6f0ccdf2b282","service":"orders","serial":3},"codec":"msgpack","metadata":"{\"tenant\":\"acme\"}","ends":[5,23]}', '\x81a269640182a2696401a26174d7ff003d090000000000');
INSERT INTO format_2.log VALUES (3, -1862017539416226876, 3, 1241, '2027-01-01 07:39:35.697533+00', '2027-01-01 07:39:34.817714+00', 713615509, false, 'orders', 'orders-6f0ccdf2b282.5', NULL, 'orders.placed@2', '["\u0001orders.placed@1"]', NULL, 'a', '{"origin":{"id":"orders-6f0ccdf2b282","service":"orders","serial":5},"codec":"msgpack","metadata":"{\"tenant\":\"acme\"}","ends":[5,23]}', '\x81a269640282a2696402a26174d7ff007a120000000000');
INSERT INTO format_2.log VALUES (4, 2034745830608902252, 1, 1596, '2027-01-01 07:39:35.697533+00', '2027-01-01 07:39:34.819907+00', 713615509, false, 'orders', 'orders/stock.moved/first.0', 'stock.moved/first', 'stock.moved', NULL, NULL, NULL, '{"origin":{"id":"orders/stock.moved/first","service":"orders","serial":0},"codec":"json"}', '\x2266696e697368656422');
INSERT INTO format_2.log VALUES (5, 2034745830608902252, 2, 1946, '2027-01-01 07:39:35.697533+00', '2027-01-01 07:39:34.821009+00', 713615509, false, 'orders', 'orders-6f0ccdf2b282.8', NULL, 'stock.moved', NULL, NULL, 'b', '{"origin":{"id":"orders-6f0ccdf2b282","service":"orders","serial":8},"codec":"json"}', '\x227265747279696e6722');
INSERT INTO format_2.log VALUES (6, 643757326916360189, 1, 2290, '2027-01-01 07:39:35.697533+00', '2027-01-01 07:39:34.821808+00', 713615509, false, 'orders', 'orders-6f0ccdf2b282.9', NULL, 'unheard', NULL, NULL, NULL, '{"origin":{"id":"orders-6f0ccdf2b282","service":"orders","serial":9},"codec":"json"}', '\x22c3a922');
INSERT INTO format_2.log VALUES (7, 2034745830608902252, 3, 2639, '2027-01-01 07:39:35.842597+00', '2027-01-01 07:39:35.837799+00', 713615509, false, 'orders', 'orders-6f0ccdf2b282.15', NULL, 'stock.moved', NULL, NULL, NULL, '{"origin":{"id":"orders-6f0ccdf2b282","service":"orders","serial":15},"codec":"json"}', '\x22756e7265616422');
INSERT INTO format_2.log VALUES (8, 2034745830608902252, 4, 2991, '2027-01-01 07:39:35.842597+00', '2027-01-01 07:39:35.841886+00', 713615509, false, 'orders', 'orders-6f0ccdf2b282.16', NULL, 'stock.moved', NULL, NULL, NULL, '{"origin":{"id":"orders-6f0ccdf2b282","service":"orders","serial":16},"codec":"json"}', '\x2264697363617264656422');
INSERT INTO format_2.log VALUES (9, 2034745830608902252, 5, 3344, '2027-01-01 07:39:35.8618+00', '2027-01-01 07:39:35.860317+00', 713615509, false, 'orders', 'orders-6f0ccdf2b282.17', NULL, 'stock.moved', NULL, NULL, NULL, '{"origin":{"id":"orders-6f0ccdf2b282","service":"orders","serial":17},"codec":"json"}', '\x22756e7265616420746f6f22');

INSERT INTO format_2.marks VALUES ('mail', 'orders-6f0ccdf2b282.1', '', '["\u0001orders.placed@1","Scripted.handle",0]', '2027-01-01 07:39:35.754846+00');

INSERT INTO format_2.messages VALUES (15, 'orders', 'orders-6f0ccdf2b282.18', 'stock.moved', 'b', '{"origin":{"id":"orders-6f0ccdf2b282","service":"orders","serial":18},"codec":"json"}', '\x22756e6c6f6767656422', '2027-01-01 07:39:35.907798+00', NULL, '775', NULL, NULL);

INSERT INTO format_2.producers VALUES ('mail', '8f275203-b394-4b1f-934c-30d59c419a63');
INSERT INTO format_2.producers VALUES ('post', '634572e5-4205-449e-8070-194c556d32af');
INSERT INTO format_2.producers VALUES ('orders', '75000338-7e11-45bd-b48c-ea1eb198e33e');

INSERT INTO format_2.progress VALUES (4, 9, 9, '[{"route":4,"holder":"audit-ec2610fc69c3","count":1,"oldest":9,"steps":"{9}"}]');
INSERT INTO format_2.progress VALUES (2, 6, 0, '[]');
INSERT INTO format_2.progress VALUES (3, 10, 9, '[]');
INSERT INTO format_2.progress VALUES (1, 8, 0, '[]');

INSERT INTO format_2.renames VALUES ('post', 'mail');

INSERT INTO format_2.routes VALUES (3, 3, 'orders.placed@1', 'orders.placed', NULL, 1, 0, 0, NULL, NULL, false);
INSERT INTO format_2.routes VALUES (4, 4, 'stock.*', 'stock.*', '^(?!\x01)stock[.][^.\x02]*$', 0, 0, 0, NULL, NULL, false);
INSERT INTO format_2.routes VALUES (1, 1, 'orders.placed@1', 'orders.placed', NULL, 1, 0, 0, NULL, NULL, false);
INSERT INTO format_2.routes VALUES (2, 2, 'stock.*', 'stock.*', '^(?!\x01)stock[.][^.\x02]*$', 0, 0, 0, NULL, NULL, false);

INSERT INTO format_2.subscriptions VALUES (4, 'orders', 'audit', NULL, false, 193135785019417);
INSERT INTO format_2.subscriptions VALUES (2, 'mail', 'audit', NULL, false, 280721581464150);
INSERT INTO format_2.subscriptions VALUES (1, 'mail', 'mail', 'post-4937f997c18d', false, 57996290134142);
INSERT INTO format_2.subscriptions VALUES (3, 'orders', 'mail', NULL, false, 128956616774030);

INSERT INTO format_2.timers OVERRIDING SYSTEM VALUE VALUES (1, 'orders', '2058-09-09 09:26:14.822997+00', 'orders-6f0ccdf2b282.10', NULL, 'stock.moved', NULL, NULL, '{"origin":{"id":"orders-6f0ccdf2b282","service":"orders","serial":10},"codec":"json"}', '\x2274696d657222');

INSERT INTO format_2.untaken VALUES ('orders', 6, 643757326916360189, 'NO_ROUTE: No durable handler takes it.', '{}', '2027-01-01 07:39:35.710396+00');

SELECT pg_catalog.setval('format_2.messages_id_seq', 16, true);

SELECT pg_catalog.setval('format_2.routes_id_seq', 4, true);

SELECT pg_catalog.setval('format_2.subscriptions_id_seq', 4, true);

SELECT pg_catalog.setval('format_2.timers_id_seq', 1, true);

ALTER TABLE ONLY format_2.commits
    ADD CONSTRAINT commits_pkey PRIMARY KEY (producer, xid, stamp);

ALTER TABLE ONLY format_2.exceptions
    ADD CONSTRAINT exceptions_pkey PRIMARY KEY (subscription, pos);

ALTER TABLE ONLY format_2.forgotten
    ADD CONSTRAINT forgotten_pkey PRIMARY KEY (producer, service);

ALTER TABLE ONLY format_2.format
    ADD CONSTRAINT format_pkey PRIMARY KEY (version);

ALTER TABLE ONLY format_2.incarnation
    ADD CONSTRAINT incarnation_pkey PRIMARY KEY (is_sole);

ALTER TABLE ONLY format_2.log
    ADD CONSTRAINT log_pkey PRIMARY KEY (producer, pos);

ALTER TABLE ONLY format_2.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (service, message_id, name);

ALTER TABLE ONLY format_2.members
    ADD CONSTRAINT members_pkey PRIMARY KEY (id);

ALTER TABLE ONLY format_2.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (producer, xid, id);

ALTER TABLE ONLY format_2.producers
    ADD CONSTRAINT producers_pkey PRIMARY KEY (name);

ALTER TABLE ONLY format_2.progress
    ADD CONSTRAINT progress_pkey PRIMARY KEY (subscription, serial);

ALTER TABLE ONLY format_2.renames
    ADD CONSTRAINT renames_pkey PRIMARY KEY (old_name);

ALTER TABLE ONLY format_2.routes
    ADD CONSTRAINT routes_pkey PRIMARY KEY (id);

ALTER TABLE ONLY format_2.subscriptions
    ADD CONSTRAINT subscriptions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY format_2.subscriptions
    ADD CONSTRAINT subscriptions_producer_service_key UNIQUE (producer, service) DEFERRABLE INITIALLY DEFERRED;

ALTER TABLE ONLY format_2.timers
    ADD CONSTRAINT timers_pkey PRIMARY KEY (id);

ALTER TABLE ONLY format_2.untaken
    ADD CONSTRAINT untaken_pkey PRIMARY KEY (producer, pos);

ALTER TABLE ONLY format_2.vacated
    ADD CONSTRAINT vacated_pkey PRIMARY KEY (name);

CREATE INDEX exceptions_key_subscription_pos_idx ON format_2.exceptions USING btree (key, subscription, pos) WHERE ((key IS NOT NULL) AND (state = ANY (ARRAY['ready'::text, 'waiting'::text, 'parked'::text])));

CREATE INDEX exceptions_route_due_at_pos_idx ON format_2.exceptions USING btree (route, due_at, pos) WHERE ((route IS NOT NULL) AND (state = 'ready'::text) AND (NOT is_held));

CREATE INDEX exceptions_route_state_pos_attempts_idx ON format_2.exceptions USING btree (route, state, pos) INCLUDE (attempts) WHERE ((route IS NOT NULL) AND (state = ANY (ARRAY['ready'::text, 'waiting'::text, 'parked'::text, 'retired'::text])));

CREATE INDEX log_emit_id_idx ON format_2.log USING btree (emit_id) WHERE (emit_id IS NOT NULL);

CREATE INDEX log_key_pos_idx ON format_2.log USING btree (key, pos) WHERE (key IS NOT NULL);

CREATE INDEX log_message_id_idx ON format_2.log USING btree (message_id);

CREATE INDEX log_topic_pos_idx ON format_2.log USING btree (topic, pos) WHERE (topic IS NOT NULL);

CREATE INDEX marks_service_created_at_idx ON format_2.marks USING btree (service, created_at);

CREATE INDEX routes_subscription_idx ON format_2.routes USING btree (subscription);

CREATE INDEX timers_emit_id_idx ON format_2.timers USING btree (emit_id) WHERE (emit_id IS NOT NULL);

CREATE INDEX timers_message_id_idx ON format_2.timers USING btree (message_id);

CREATE INDEX timers_producer_due_at_id_idx ON format_2.timers USING btree (producer, due_at, id);

CREATE INDEX untaken_topic_pos_idx ON format_2.untaken USING btree (topic, pos) WHERE (topic IS NOT NULL);

CREATE CONSTRAINT TRIGGER ask_for_stamp AFTER INSERT ON format_2.messages DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN ((new.key IS NOT NULL)) EXECUTE FUNCTION format_2.ask_for_stamp();

CREATE CONSTRAINT TRIGGER stamp AFTER INSERT ON format_2.commits DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN ((new.stamp < 0)) EXECUTE FUNCTION format_2.stamp();

RESET check_function_bodies;
