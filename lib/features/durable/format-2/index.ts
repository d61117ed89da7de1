import { deliveryFunctions } from './delivery.js';
import { hears } from './fragments.js';
import { logFunctions } from './log.js';
import { operationFunctions } from './operations.js';
import { reportFunctions } from './reports.js';
import { stampTriggers } from './stamps.js';
import { subscriptionFunctions } from './subscriptions.js';
import { appTables, newTables } from './tables.js';

/** From format 1. The app's own table is locked last, so its transactions go on during the long part. */
export const format2 = (schema: string): string =>
  [
    newTables,
    moveDeliveries,
    dropFormat1,
    appTables,
    stampTriggers,
    logFunctions,
    deliveryFunctions,
    subscriptionFunctions,
    reportFunctions,
    operationFunctions,
  ]
    .map((part) => part(schema))
    .join('');

/** Each message goes into the log once, and each service's deliveries of it become one exception. */
const moveDeliveries = (schema: string): string => `
lock table ${schema}.listeners, ${schema}.subscriptions, ${schema}.deliveries in exclusive mode;
set local jit = off;
set local work_mem = '64MB';

insert into ${schema}.log
select row_number() over in_order, topic, row_number() over (partition by topic order by place),
  sum(octet_length(headers) + octet_length(payload)) over in_order,
  max(created_at) over in_order, created_at, 0, ${schema}.is_unicast(headers),
  producer, message_id, null, route, null, recipient, key, headers, payload
from (
  select *, hashtextextended(json_build_array(producer, route, recipient, ${schema}.is_unicast(headers))::text, 0) as topic
  from (
    select id - 4611686018427387904 as place, producer, message_id, route, key, headers, payload, created_at,
      case when ${schema}.is_unicast(headers) then '' else ${schema}.addressee(headers) end as recipient
    from ${schema}.messages where error is not null or was_parked
    union all
    select d.id, producer, message_id, route, key, headers, payload, created_at,
      case when ${schema}.is_unicast(headers) then service else ${schema}.addressee(headers) end
    from ${schema}.deliveries d join ${schema}.listeners l on l.id = d.listener
    where d.id in (select min(id) from ${schema}.deliveries group by message_id)
  ) stored
) m
window in_order as (partition by producer order by place rows unbounded preceding);
analyze ${schema}.log;

with moved as (delete from ${schema}.messages where error is not null or was_parked returning *)
insert into ${schema}.untaken (producer, pos, topic, error, parked_at)
select l.producer, pos, topic, coalesce(error, 'NO_ROUTE: No listener takes it.'), m.created_at
from moved m join ${schema}.log l using (message_id);

insert into ${schema}.routes (id, subscription, route, family, pattern, traits, origin, since)
select id, listener, route, ${schema}.family(route), ${schema}.pattern(route), traits,
  (select coalesce(max(pos), 0) from ${schema}.untaken where producer = s.producer),
  (select coalesce(max(pos), 0) from ${schema}.log where producer = s.producer)
from ${schema}.named_subscriptions s;
perform setval(pg_get_serial_sequence('${schema}.routes', 'id'), max(id)) from ${schema}.routes;

insert into ${schema}.progress (subscription, serial, pos)
select subscription, 1, max(since) from ${schema}.routes group by subscription;

-- A route that hears a message, and has no delivery of it left, has had it.
with hearing as materialized (
  select topic, subscription, array_agg(r.id) as routes
  from (select distinct on (topic) topic, producer, route, ${schema}.family(route) as family, recipient, is_unicast from ${schema}.log) t
  join ${schema}.listeners s using (producer)
  join ${schema}.routes r on r.subscription = s.id and ${hears('s.service')}
    and (r.pattern is not null or r.route = t.route)
  group by topic, subscription having count(*) > 1
)
insert into ${schema}.exceptions (subscription, pos, topic, route, key, state, is_held, due_at, attempts, error, had)
select listener, pos, l.topic, d.routes[1], l.key, case when is_parked then 'parked' else 'ready' end, is_held,
  due_at, attempts, error,
  case when h.routes is not null then
    (select array_agg(route) from ${schema}.routes where id = any(h.routes) and id <> all(d.routes)) end
from (
  select listener, message_id, array_agg(subscription) as routes, bool_or(state = 'parked') as is_parked,
    bool_and(state = 'held') as is_held, min(due_at) as due_at, max(attempts) as attempts, max(error) as error
  from ${schema}.deliveries group by listener, message_id
) d
join ${schema}.log l using (message_id)
left join hearing h on h.topic = l.topic and h.subscription = listener;
`;

/** With its tables gone, a replica of 0.2.0 delivers nothing more. */
const dropFormat1 = (schema: string): string => `
lock table ${schema}.messages;
drop view ${schema}.named_subscriptions;
drop table ${schema}.claims, ${schema}.replicas, ${schema}.deliveries, ${schema}.subscriptions;
drop function ${schema}.lock_listeners, ${schema}.dispatch, ${schema}.remove, ${schema}.forget, ${schema}.exchange;

-- The round changes with each replay, which tells listeners that finished messages are to run again.
create table ${schema}.subscriptions (
  id integer generated by default as identity primary key,
  producer text not null,
  service text not null,
  owner text,
  is_paused boolean not null default false,
  round bigint not null default floor(random() * 2 ^ 48),
  unique (producer, service) deferrable initially deferred
);
insert into ${schema}.subscriptions (id, producer, service)
select id, producer, service from ${schema}.listeners where id in (select subscription from ${schema}.routes);
perform setval(pg_get_serial_sequence('${schema}.subscriptions', 'id'), max(id)) from ${schema}.subscriptions;
insert into ${schema}.producers (name)
select producer from ${schema}.listeners union select producer from ${schema}.untaken;
drop table ${schema}.listeners;

-- A table that is updated needs a primary key, if a publication has it.
if not exists (select from pg_index where indrelid = '${schema}.format'::regclass) then
  alter table ${schema}.format add primary key (version);
end if;
grant select on ${schema}.format to public;
`;
