/*
 * The first stored format. Databases have it, so this file never changes: a later format is a further
 * migration. Only its tables `messages` and `marks` are still in use.
 *
 * Whatever takes several statements is a function, so that it costs one round trip, and no lock is
 * ever held while the database waits for a client.
 */

/**
 * A queue is empty one minute and huge the next, so statistics would mislead the planner. Plain index
 * scans also mark the entries of deleted rows, which lets later scans skip those.
 */
const BY_INDEX = `set enable_seqscan = off set enable_bitmapscan = off
  set enable_hashjoin = off set enable_mergejoin = off set jit = off`;

export const format1 = (schema: string): string => `
create table ${schema}.replicas (
  id text primary key,
  producer text not null,
  seen_at timestamptz not null
);

create table ${schema}.listeners (
  id integer generated always as identity primary key,
  producer text not null,
  service text not null,
  changed_at timestamptz not null default now(),
  unique (producer, service)
);

create table ${schema}.subscriptions (
  id integer generated always as identity primary key,
  listener integer not null references ${schema}.listeners,
  route text not null,
  traits integer not null,
  revision bigserial
);
create unique index on ${schema}.subscriptions (listener, md5(route));

create view ${schema}.named_subscriptions as
  select s.*, producer, service from ${schema}.subscriptions s join ${schema}.listeners l on l.id = s.listener;

create table ${schema}.messages (
  id bigserial primary key,
  producer text not null,
  message_id text not null,
  route text not null,
  key text,
  headers text not null,
  payload bytea not null,
  created_at timestamptz not null default clock_timestamp(),
  due_at timestamptz,
  error text,
  was_parked boolean not null default false
);
create index on ${schema}.messages (producer, id) where due_at is null and error is null;
create index on ${schema}.messages (producer, due_at, id) where due_at is not null and error is null;
create index on ${schema}.messages (producer, created_at) where error is not null;

create table ${schema}.deliveries (
  subscription integer not null references ${schema}.subscriptions on delete cascade,
  id bigint generated always as identity,
  listener integer not null,
  state text not null,
  due_at timestamptz not null,
  attempts integer not null default 0,
  error text,
  message_id text not null,
  route text not null,
  key text,
  headers text not null,
  payload bytea not null,
  created_at timestamptz not null,
  primary key (subscription, id)
);
create index on ${schema}.deliveries (subscription, due_at, id) where state = 'ready';
create index on ${schema}.deliveries (listener, key, id) where key is not null;
create index on ${schema}.deliveries (subscription, id) where state = 'parked';

-- The deliveries that a replica is working on. One row for them all spares a write for each.
create table ${schema}.claims (
  subscription integer not null references ${schema}.subscriptions on delete cascade,
  replica text not null references ${schema}.replicas on delete cascade,
  ids bigint[] not null,
  primary key (subscription, replica)
);
alter table ${schema}.claims alter ids set storage external;

create table ${schema}.marks (
  service text not null,
  message_id text not null,
  name text not null,
  handler text not null,
  created_at timestamptz not null default now(),
  primary key (service, message_id, name)
);
create index on ${schema}.marks (service, created_at);

-- A message with a key takes its place in line when its transaction commits.
create function ${schema}.number_at_commit() returns trigger
language plpgsql ${BY_INDEX} as $$
begin
  update ${schema}.messages
  set id = default, created_at = clock_timestamp(),
    due_at = case when due_at is not null then greatest(due_at, clock_timestamp()) end
  where ctid = new.ctid;
  return null;
end $$;
create constraint trigger number_at_commit after insert on ${schema}.messages
  deferrable initially deferred for each row when (new.key is not null)
  execute function ${schema}.number_at_commit();

-- Whoever adds or removes deliveries locks their listener first, so that of each listener and key
-- exactly the oldest delivery is not held.
create function ${schema}.lock_listeners(subscription_ids integer[]) returns void
language plpgsql ${BY_INDEX} as $$
begin
  update ${schema}.listeners set changed_at = now() where id = any(array(
    select id from ${schema}.listeners
    where id = any(array(select listener from ${schema}.subscriptions where id = any(subscription_ids)))
    order by id for no key update));
end $$;

-- Replaces messages with a delivery for each pair of message and subscription, or parks them with a
-- reason. Returns the messages that no other replica had taken.
create function ${schema}.dispatch(
  message_ids bigint[], subscription_ids integer[], parked_ids bigint[], reasons text[]
) returns setof bigint
language plpgsql ${BY_INDEX} as $$
begin
  perform ${schema}.lock_listeners(array(select distinct unnest(subscription_ids)));
  return query
  with taken as (
    delete from ${schema}.messages where id = any(message_ids) and error is null returning *
  ), pairs as (
    select m.*, p.subscription, p.place,
      (select listener from ${schema}.subscriptions where id = p.subscription) as listener
    from taken m, lateral (
      select subscription_ids[place] as subscription, place
      from unnest(array_positions(message_ids, m.id)) place) p
  ), added as (
    insert into ${schema}.deliveries
      (subscription, listener, state, due_at, message_id, route, key, headers, payload, created_at)
    select subscription, listener,
      case
        when key is null then 'ready'
        when row_number() over (partition by listener, key order by place) > 1 then 'held'
        else coalesce((
          select 'held'::text from ${schema}.deliveries d
          where d.listener = p.listener and d.key = p.key order by d.id desc limit 1), 'ready')
      end,
      now(), message_id, route, key, headers, payload, coalesce(due_at, created_at)
    from pairs p order by place
  ), parked as (
    update ${schema}.messages set error = reasons[array_position(parked_ids, id)]
    where id = any(parked_ids) and error is null returning id
  )
  select id from taken union all select id from parked;
end $$;

-- Deletes deliveries, and lets the next of each of their keys go.
create function ${schema}.remove(of_subscription integer, ids bigint[]) returns void
language plpgsql ${BY_INDEX} as $$
begin
  perform ${schema}.lock_listeners(array[of_subscription]);
  with gone as (
    delete from ${schema}.deliveries where subscription = of_subscription and id = any(ids)
    returning id, listener, key
  )
  update ${schema}.deliveries set state = 'ready' where ctid = any(array(
    select (
      select d.ctid from ${schema}.deliveries d
      where d.listener = gone.listener and d.key = gone.key and d.id > gone.id order by d.id limit 1)
    from gone where gone.key is not null));
end $$;

-- Deletes a subscription with its deliveries, and lets go what those held in its listener's others.
create function ${schema}.forget(of_subscription integer) returns void
language plpgsql ${BY_INDEX} as $$
declare
  of_listener integer;
begin
  perform ${schema}.lock_listeners(array[of_subscription]);
  delete from ${schema}.subscriptions where id = of_subscription returning listener into of_listener;
  update ${schema}.deliveries set state = 'ready' where state = 'held' and ctid = any(array(
    select distinct on (key) ctid from ${schema}.deliveries
    where listener = of_listener and key is not null order by key, id));
end $$;

-- Removes the deliveries that a replica has finished, frees the others that it does not keep, and
-- claims up to max_count more for it, the oldest first. The last of those may go past max_bytes.
create function ${schema}.exchange(
  of_subscription integer, of_replica text, finished bigint[], kept bigint[],
  max_count integer, max_bytes bigint
) returns table (id bigint, route text, key text, headers text, payload bytea, attempts integer, error text)
language plpgsql ${BY_INDEX} as $$
#variable_conflict use_column
declare
  own bigint[];
begin
  perform ${schema}.lock_listeners(array[of_subscription]);
  select ids into own from ${schema}.claims where subscription = of_subscription and replica = of_replica;
  if cardinality(finished) > 0 then
    perform ${schema}.remove(of_subscription, array(select unnest(finished) intersect select unnest(own)));
  end if;
  own := array(select unnest(kept) intersect select unnest(own));
  return query
  with due as (
    select *, sum(size) over (order by due_at, id rows unbounded preceding) - size as bytes_before
    from (
      select id, route, key, headers, payload, attempts, error, due_at,
        octet_length(payload) + octet_length(headers) as size
      from ${schema}.deliveries
      where subscription = of_subscription and state = 'ready' and due_at <= now() and id not in (
        select unnest(own) union all
        select unnest(ids) from ${schema}.claims where subscription = of_subscription and replica <> of_replica)
      order by due_at, id limit max_count) oldest
  ), claimed as (
    insert into ${schema}.claims
    values (of_subscription, of_replica, own || array(select id from due where bytes_before < max_bytes))
    on conflict (subscription, replica) do update set ids = excluded.ids
  )
  select id, route, key, headers, payload, attempts, error from due where bytes_before < max_bytes;
end $$;
`;
