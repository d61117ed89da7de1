import { BY_INDEX, hears, HOLDS_KEY, UNFINISHED, inSpan } from './fragments.js';

const SHELVE_BATCH = 50_000;
/** A topic is a hash of names, which another service may take later. So entries that are renamed get a topic that nothing else has. */
const RANDOM_SALT = 'hashtextextended(gen_random_uuid()::text, 0)';

/** What operators do. Each function fences the subscriptions that it changes. */
export const operationFunctions = (schema: string): string => `
-- Moves a subscription on to this position, with an exception for each entry that it is owed on the way.
create function ${schema}.shelve(s ${schema}.subscriptions, upto bigint) returns void language plpgsql ${BY_INDEX} as $$
declare
  after bigint := ${schema}.fence(s);
  step bigint;
  keys text[];
  part record;
begin
  while after < upto loop
    select coalesce(max(pos), upto) into step from (
      select pos from ${schema}.log where producer = s.producer and pos > after and pos <= upto order by pos limit ${SHELVE_BATCH}) l;
    keys := null;
    for part in select route, had, array(select pos from ${inSpan(schema)}) as positions from ${schema}.owed(s, after, step) o loop
      keys := keys || ${schema}.add_exceptions(s, part.positions, part.route, part.had, null);
    end loop;
    perform ${schema}.free_keys(s.id, keys);
    after := step;
  end loop;
  perform ${schema}.set_progress(p, after, '[]') from ${schema}.latest_progress(s.id) p;
end $$;

-- Retries, parks or discards what some routes of a subscription have: one entry, wherever it stands, or
-- without one all that is parked. Returns how many messages that was.
create function ${schema}.decide(s ${schema}.subscriptions, of_routes integer[], of_pos bigint, new_state text)
returns bigint language plpgsql ${BY_INDEX} as $$
declare
  keys text[];
  total bigint;
begin
  if of_pos is null and not exists (
    select from ${schema}.exceptions where route = any(of_routes) and state in ('parked', 'retired')
  ) then return 0; end if;
  perform ${schema}.fence(s);
  if new_state <> 'ready' and exists (
    select from ${schema}.latest_progress(s.id) p, ${schema}.owed(s, of_pos - 1, of_pos) o
    where of_pos > p.pos and o.route = any(of_routes)
  ) then perform ${schema}.shelve(s, of_pos); end if;
  with decided as (
    update ${schema}.exceptions set state = new_state, due_at = clock_timestamp(), forgiven = attempts,
      crashes = case when crashes is not null then 0 end,
      error = case when new_state = 'parked' then coalesce(error, 'Parked by an operator.') else error end
    where ctid = any(array(
      select ctid from ${schema}.exceptions where of_pos is null and route = any(of_routes) and state in ('parked', 'retired')
      union all
      select ctid from ${schema}.exceptions
      where subscription = s.id and pos = of_pos and route + 0 = any(of_routes) and ${UNFINISHED}
        and (new_state <> 'ready' or state in ('parked', 'retired') or (state = 'ready' and attempts > 0))))
    returning key
  )
  select array_agg(distinct key), count(*) into keys, total from decided;
  perform ${schema}.reorder_keys(s.id, keys);
  return total;
end $$;

-- Has some routes of a subscription get all that they hear from a time on, finished or not.
create function ${schema}.replay(s ${schema}.subscriptions, of_routes integer[], moment timestamptz) returns void
language plpgsql ${BY_INDEX} as $$
declare
  start bigint;
begin
  perform ${schema}.lock_producer(s.producer);
  start := ${schema}.position_at(s.producer, moment);
  perform ${schema}.wind_back(s, start);
  update ${schema}.routes set origin = least(origin, start), since = least(since, start)
  where id = any(of_routes) and until is null;
  -- What a route that has gone once had must not keep its successor from getting it again.
  update ${schema}.routes set origin = since where subscription = s.id and until is not null;
  update ${schema}.exceptions set had = case when state <> 'finished' then
    nullif(array(select unnest(had) except select route from ${schema}.routes where id = any(of_routes)), '{}') end
  where subscription = s.id and pos > start and had is not null;
  update ${schema}.subscriptions set round = default where id = s.id;
end $$;

create function ${schema}.set_paused(s ${schema}.subscriptions, paused boolean) returns void language plpgsql as $$
begin
  perform ${schema}.lock_producer(s.producer);
  update ${schema}.subscriptions set is_paused = paused where id = s.id;
  perform ${schema}.revise(s.producer);
end $$;

create function ${schema}.drop_if_empty(of_subscription integer) returns void language plpgsql as $$
begin
  if exists (select from ${schema}.routes where subscription = of_subscription) then return; end if;
  delete from ${schema}.exceptions where subscription = of_subscription;
  delete from ${schema}.progress where subscription = of_subscription;
  delete from ${schema}.subscriptions where id = of_subscription;
end $$;

-- Deletes routes of a subscription with their exceptions.
create function ${schema}.forget(s ${schema}.subscriptions, of_routes integer[]) returns void
language plpgsql ${BY_INDEX} as $$
declare
  keys text[];
begin
  perform ${schema}.fence(s);
  with gone as (delete from ${schema}.exceptions where subscription = s.id and route + 0 = any(of_routes) returning key)
  select array_agg(distinct key) into keys from gone;
  perform ${schema}.free_keys(s.id, keys);
  delete from ${schema}.routes where id = any(of_routes);
  insert into ${schema}.forgotten values (s.producer, s.service, ${schema}.head(s.producer))
  on conflict (producer, service) do update set pos = excluded.pos;
  perform ${schema}.drop_if_empty(s.id);
  perform ${schema}.adopt(s.producer, '{}', true, '{}');
end $$;

-- Deletes the unfinished exceptions of one subscription whose entries another has finished or discarded.
-- Both must be at the head of their log, so that the other has finished what it hears and has no exception for.
create function ${schema}.drop_finished(of_subscription integer, other ${schema}.subscriptions) returns void
language plpgsql set jit = off as $$
begin
  delete from ${schema}.exceptions e using ${schema}.log l
  where subscription = of_subscription and ${UNFINISHED} and l.producer = other.producer and l.pos = e.pos and coalesce(
    (select not ${UNFINISHED} from ${schema}.exceptions where subscription = other.id and pos = e.pos),
    exists (select from ${schema}.untaken where producer = other.producer and pos = e.pos and other.id = any(adopters))
    or exists (
      select from ${schema}.routes r, (select l.route, ${schema}.family(l.route) as family, l.is_unicast, l.recipient) t
      where r.subscription = other.id and ${hears('other.service')} and e.pos > origin and e.pos <= coalesce(until, e.pos)));
end $$;

-- Makes one subscription of two to the same log. The heir is owed what either was, unless the other has had it.
create function ${schema}.merge(other ${schema}.subscriptions, heir ${schema}.subscriptions) returns void
language plpgsql set jit = off as $$
declare
  head bigint := ${schema}.head(heir.producer);
begin
  perform ${schema}.shelve(other, head), ${schema}.shelve(heir, head);
  perform ${schema}.drop_finished(other.id, heir);
  perform ${schema}.drop_finished(heir.id, other);
  delete from ${schema}.exceptions e
  where subscription = other.id and exists (select from ${schema}.exceptions where subscription = heir.id and pos = e.pos);

  update ${schema}.exceptions e set subscription = heir.id, route = coalesce((
    select own.id from ${schema}.routes theirs join ${schema}.routes own using (route)
    where theirs.id = e.route and own.subscription = heir.id), e.route)
  where subscription = other.id;
  update ${schema}.routes own set takes_one_way = own.takes_one_way or theirs.takes_one_way,
    origin = least(own.origin, theirs.origin),
    until = case when own.until is not null and theirs.until is not null then greatest(own.until, theirs.until) end,
    retired_at = case when theirs.until is not null then own.retired_at end
  from ${schema}.routes theirs
  where own.subscription = heir.id and theirs.subscription = other.id and theirs.route = own.route;
  delete from ${schema}.routes
  where subscription = other.id and route in (select route from ${schema}.routes where subscription = heir.id);
  update ${schema}.routes set subscription = heir.id, since = greatest(since, least(head, until))
  where subscription in (other.id, heir.id);
  update ${schema}.untaken set adopters = array_replace(adopters, other.id, heir.id) where other.id = any(adopters);
  perform ${schema}.reorder_keys(heir.id, array(
    select distinct key from ${schema}.exceptions where subscription = heir.id and ${HOLDS_KEY}));
  update ${schema}.subscriptions set is_paused = true where id = heir.id and other.is_paused;
  perform ${schema}.drop_if_empty(other.id);
end $$;

-- Puts one producer's log in front of another's, at positions below all of that one's, and moves its
-- subscriptions over. Each of those is then owed the whole of the newer log.
create function ${schema}.move_log(old_producer text, new_producer text) returns void language plpgsql set jit = off as $$
declare
  old_head bigint := ${schema}.head(old_producer);
  seam bigint := least(${schema}.position_at(new_producer, '-infinity'), (
    select min(least(origin, p.pos)) from ${schema}.subscriptions s, ${schema}.latest_progress(s.id) p, ${schema}.routes
    where producer = new_producer and routes.subscription = s.id));
  shift bigint := seam - old_head;
  bytes_shift bigint := coalesce(
    (select total_bytes from ${schema}.log where producer = new_producer order by pos limit 1)
    - (select total_bytes from ${schema}.log where producer = old_producer and pos = old_head), 0);
  salt bigint := ${RANDOM_SALT};
  s ${schema}.subscriptions;
begin
  for s in select * from ${schema}.subscriptions where producer = old_producer loop
    perform ${schema}.fence(s);
    -- In two steps, since a key is checked row by row.
    with moved as (delete from ${schema}.exceptions where subscription = s.id returning *)
    insert into ${schema}.exceptions
    select pos + shift, topic, due_at, -subscription, route, attempts, forgiven, crashes, is_held, state, key, had, holder, failed_on, error
    from moved;
    update ${schema}.exceptions set subscription = s.id where subscription = -s.id;
    update ${schema}.routes set origin = origin + shift, since = since + shift, until = until + shift where subscription = s.id;
    perform ${schema}.set_progress(p, p.pos + shift, '[]') from ${schema}.latest_progress(s.id) p;
  end loop;
  update ${schema}.log set producer = new_producer, pos = pos + shift, total_bytes = total_bytes + bytes_shift,
    topic = hashint8extended(topic, salt)
  where producer = old_producer;
  update ${schema}.untaken set producer = new_producer, pos = pos + shift, topic = hashint8extended(topic, salt)
  where producer = old_producer;
  update ${schema}.exceptions set topic = hashint8extended(topic, salt)
  where subscription in (select id from ${schema}.subscriptions where producer = old_producer);
  update ${schema}.subscriptions set producer = new_producer where producer = old_producer;
  update ${schema}.timers set producer = new_producer where producer = old_producer;
  with moved as (delete from ${schema}.forgotten where producer = old_producer returning *)
  insert into ${schema}.forgotten select new_producer, service, pos + shift from moved on conflict do nothing;
  update ${schema}.members set producer = new_producer where producer = old_producer;
  delete from ${schema}.producers where name = old_producer;
  perform ${schema}.revise(new_producer);
end $$;

-- Renames a service as a listener, as a producer and in its marks. Processes that still have the old name
-- count as replicas of the new one from now on. Returns whether anything had the old name.
create function ${schema}.rename(old_service text, new_service text) returns boolean language plpgsql set jit = off as $$
declare
  is_known boolean := exists (select from ${schema}.subscriptions where old_service in (producer, service))
    or exists (select from ${schema}.producers where name = old_service)
    or exists (select from ${schema}.messages where producer = old_service)
    or exists (select from ${schema}.marks where service = old_service);
  salt bigint := ${RANDOM_SALT};
  pair record;
begin
  if not is_known then return false; end if;
  perform ${schema}.lock_producer(name)
  from (select name from ${schema}.producers union select old_service union select new_service order by 1) names;
  delete from ${schema}.renames where old_name = new_service;
  update ${schema}.renames set new_name = new_service where new_name = old_service;
  insert into ${schema}.renames values (old_service, new_service)
  on conflict (old_name) do update set new_name = new_service;
  insert into ${schema}.vacated values (old_service, 1) on conflict (name) do update set times = vacated.times + 1;
  if exists (select from ${schema}.producers where name = old_service) then
    perform ${schema}.move_log(old_service, new_service);
  end if;

  -- The subscription that has been running under the new names is the heir.
  loop
    select other, heir into pair from ${schema}.subscriptions other join ${schema}.subscriptions heir
      on heir.producer = other.producer and ${schema}.current_name(heir.service) = ${schema}.current_name(other.service)
      and (heir.service <> old_service, heir.id) > (other.service <> old_service, other.id)
    limit 1;
    exit when not found;
    perform ${schema}.merge(pair.other, pair.heir);
  end loop;
  perform ${schema}.fence(s) from ${schema}.subscriptions s where service = old_service;
  update ${schema}.subscriptions set service = new_service where service = old_service;
  with moved as (delete from ${schema}.forgotten where service = old_service returning *)
  insert into ${schema}.forgotten select producer, new_service, pos from moved on conflict do nothing;
  with readdressed as (
    update ${schema}.log set recipient = new_service, topic = hashint8extended(topic, salt)
    where recipient = old_service returning producer, pos, topic
  ), parked as (
    update ${schema}.untaken u set topic = r.topic from readdressed r where (u.producer, u.pos) = (r.producer, r.pos)
  )
  update ${schema}.exceptions e set topic = r.topic from readdressed r join ${schema}.subscriptions s using (producer)
  where (e.subscription, e.pos) = (s.id, r.pos);

  with moved as (delete from ${schema}.marks where service = old_service returning *)
  insert into ${schema}.marks select new_service, message_id, name, handler, created_at from moved on conflict do nothing;
  perform ${schema}.adopt(name, '{}', false, '{}') from ${schema}.producers;
  update ${schema}.producers set revision = default;
  return true;
end $$;

-- Deletes a timer, and with it the claim on its id. Returns whether there was one.
create function ${schema}.cancel(of_producer text, of_message text) returns boolean language plpgsql as $$
declare
  -- After a rename, the same id gives another messageId than the timer has.
  prefix text := ${schema}.id_prefix(of_producer) || '/';
  of_emit text := case when starts_with(of_message, prefix) and right(of_message, 2) = '.0'
    then left(substr(of_message, length(prefix) + 1), -2) end;
  was_scheduled boolean;
begin
  perform ${schema}.lock_producer(of_producer);
  delete from ${schema}.timers where (message_id = of_message or emit_id = of_emit) and producer = of_producer;
  was_scheduled := found;
  delete from ${schema}.messages
  where (message_id = of_message or emit_id = of_emit) and ${schema}.current_name(producer) = of_producer
    and (due_at is not null or was_scheduled);
  return was_scheduled or (found and not exists (
    select from ${schema}.log where message_id = of_message or (emit_id = of_emit and producer = of_producer)));
end $$;
`;
