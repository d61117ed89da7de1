import { BY_INDEX, END, hears, inMs, RANK, routeOfRank, TRAIT, UNFINISHED } from './fragments.js';

/** How subscriptions follow their services through deploys, and how replicas of a producer come and go. */
export const subscriptionFunctions = (schema: string): string => `
-- Winds a subscription back, if it is past this position. Each route remembers how far it had come.
create function ${schema}.wind_back(s ${schema}.subscriptions, new_pos bigint) returns void
language plpgsql ${BY_INDEX} as $$
declare
  old_pos bigint := ${schema}.fence(s);
begin
  update ${schema}.routes set since = greatest(since, least(old_pos, until)) where subscription = s.id;
  perform ${schema}.set_progress(p, least(old_pos, new_pos), '[]') from ${schema}.latest_progress(s.id) p;
end $$;

-- Gives the entries that no listener took to the subscriptions that hear them now: those of the last hour,
-- and those that are chosen by hand. Returns how many had been parked until now.
create function ${schema}.adopt(of_producer text, absent text[], only_unicasts boolean, chosen bigint[]) returns bigint
language plpgsql ${BY_INDEX} as $$
declare
  t record;
  heir record;
  addressed_to text;
  positions bigint[];
  freed bigint;
  total bigint := 0;
begin
  for t in
    select l.topic, route, ${schema}.family(route) as family, recipient, is_unicast, headers
    from (select min(pos) as pos from ${schema}.untaken where producer = of_producer group by topic) u,
      lateral (select * from ${schema}.log where producer = of_producer and pos = u.pos offset 0) l
    where is_unicast or not only_unicasts order by l.pos
  loop
    perform ${schema}.lock_producer(of_producer);
    addressed_to := t.recipient;
    if t.is_unicast then
      t.recipient := (${schema}.taker(of_producer, t.route, ${schema}.current_name(${schema}.addressee(t.headers)), absent)).taker;
    end if;
    -- A subscription comes to the entries after reads_from by itself, as it reads on in the log.
    for heir in
      select s, ${routeOfRank(`min(${RANK})`)} as route,
        case when addressed_to is distinct from t.recipient then ${END} else min(origin) end as reads_from
      from ${schema}.subscriptions s join ${schema}.routes r on r.subscription = s.id
      where producer = of_producer and until is null and ${hears('s.service')} group by s.id
    loop
      with adopted as (
        update ${schema}.untaken set adopters = adopters || (heir.s).id
        where topic = t.topic and (heir.s).id <> all(adopters) and (adopters = '{}' or not t.is_unicast)
          and (pos > heir.reads_from or parked_at > now() - interval '1 hour' or pos in (select unnest(chosen)))
        returning pos, adopters
      )
      select array_agg(pos) filter (where pos <= heir.reads_from), count(*) filter (where cardinality(adopters) = 1)
      into positions, freed from adopted;
      total := total + freed;
      continue when positions is null;
      perform ${schema}.fence(heir.s);
      perform ${schema}.reorder_keys((heir.s).id, ${schema}.add_exceptions(heir.s, positions, heir.route, null, null));
    end loop;
  end loop;
  return total;
end $$;

-- Records the durable routes that a service offers. A new one starts from when its process did, and one
-- that was retired from where it stopped.
create function ${schema}.subscribe(of_producer text, of_service text, offers json, absent text[]) returns void
language plpgsql ${BY_INDEX} as $$
declare
  s ${schema}.subscriptions;
  offer record;
  known ${schema}.routes;
  start bigint;
begin
  perform ${schema}.lock_producer(of_producer);
  if ${schema}.current_name(of_producer) <> of_producer then
    perform ${schema}.subscribe(${schema}.current_name(of_producer), of_service, offers, absent);
    return;
  end if;
  of_service := ${schema}.current_name(of_service);
  select * into s from ${schema}.subscriptions where producer = of_producer and service = of_service;
  if not found then
    -- A service that has only just left may be restarting, unless this producer, or all others, have forgotten it.
    if offers -> 0 ->> 'isGone' = 'true' and exists (
      select from ${schema}.forgotten where service = of_service
        and (producer = of_producer or not exists (select from ${schema}.subscriptions where service = of_service)))
    then return; end if;
    insert into ${schema}.subscriptions (producer, service) values (of_producer, of_service) returning * into s;
    insert into ${schema}.progress (subscription, serial, pos) values (s.id, 1, ${schema}.head(of_producer));
  end if;
  for offer in select * from json_to_recordset(offers) o (route text, traits integer, "ageMs" float8) loop
    select * into known from ${schema}.routes where subscription = s.id and route = offer.route;
    if not found then
      start := case when offer.traits & ${TRAIT.fromBeginning} > 0 then ${schema}.position_at(of_producer, '-infinity')
        else greatest(${schema}.position_at(of_producer, ${inMs('-offer."ageMs"')}),
          (select pos from ${schema}.forgotten where producer = of_producer and service = of_service)) end;
      perform ${schema}.wind_back(s, start);
      insert into ${schema}.routes (subscription, route, family, pattern, traits, origin, since)
      values (s.id, offer.route, ${schema}.family(offer.route), ${schema}.pattern(offer.route), offer.traits, start, start);
    else
      if known.until is not null then perform ${schema}.wind_back(s, known.until); end if;
      update ${schema}.routes set traits = offer.traits, until = null, retired_at = null where id = known.id;
    end if;
  end loop;
  perform ${schema}.adopt(of_producer, absent, false, '{}');
  perform ${schema}.revise(of_producer);
end $$;

-- The route is owed nothing that comes from now on.
create function ${schema}.retire(of_route integer) returns void language plpgsql ${BY_INDEX} as $$
declare
  s ${schema}.subscriptions;
begin
  select * into s from ${schema}.subscriptions where id = (select subscription from ${schema}.routes where id = of_route);
  if not found then return; end if;
  perform ${schema}.fence(s);
  update ${schema}.routes set until = ${schema}.head(s.producer), retired_at = now() where id = of_route and until is null;
end $$;

-- Deletes the routes that have been retired for longer than the retention, and that nothing waits for.
create function ${schema}.prune_routes(of_producer text, keep_ms float8) returns void language plpgsql ${BY_INDEX} as $$
begin
  perform ${schema}.lock_producer(of_producer);
  delete from ${schema}.routes r using ${schema}.subscriptions s, ${schema}.latest_progress(s.id) p
  where producer = of_producer and s.id = r.subscription and retired_at < ${inMs('-keep_ms')} and not takes_one_way
    and until <= p.pos and json_array_length(open) = 0
    and not exists (select from ${schema}.exceptions where route = r.id and ${UNFINISHED});
  if found then perform ${schema}.revise(of_producer); end if;
end $$;

-- Says that a replica lives, and frees the subscriptions of those that have been silent for silent_ms.
create function ${schema}.beat(of_replica text, own_name text, silent_ms float8) returns void
language plpgsql ${BY_INDEX} as $$
declare
  of_producer text := ${schema}.current_name(own_name);
  has_changed boolean;
begin
  set local synchronous_commit = off;
  has_changed := not exists (select from ${schema}.members where id = of_replica and producer = of_producer);
  insert into ${schema}.members values (of_replica, of_producer, clock_timestamp())
  on conflict (id) do update set producer = excluded.producer, seen_at = excluded.seen_at;
  -- A beat must never wait for a long operation.
  if not pg_try_advisory_xact_lock(hashtext('${schema}.producers'), hashtext(of_producer)) then return; end if;
  delete from ${schema}.members where id in (
    select id from ${schema}.members where producer = of_producer and seen_at < ${inMs('-silent_ms')} for update skip locked);
  has_changed := has_changed or found;
  update ${schema}.subscriptions s set owner = null
  where producer = of_producer and owner is not null and not exists (select from ${schema}.members where id = s.owner);
  if has_changed or found then perform ${schema}.revise(of_producer); end if;
end $$;

create function ${schema}.leave(of_replica text, of_producer text) returns void language plpgsql ${BY_INDEX} as $$
begin
  of_producer := ${schema}.current_name(of_producer);
  perform ${schema}.lock_producer(of_producer);
  delete from ${schema}.members where id = of_replica;
  update ${schema}.subscriptions set owner = null where producer = of_producer and owner = of_replica;
  perform ${schema}.revise(of_producer);
end $$;
`;
