import { BY_INDEX, END, hears, RANK, routeOfRank, UNFINISHED } from './fragments.js';

/** What operators and metrics read. */
export const reportFunctions = (schema: string): string => `
-- A row for each route of each subscription. The entries that a subscription has yet to read are not counted
-- one by one, so the time that this takes does not grow with them.
create function ${schema}.backlogs(of_producer text)
returns table (route integer, backlog numeric, parked numeric, retrying numeric, oldest timestamptz)
language plpgsql stable ${BY_INDEX} as $$
#variable_conflict use_column
begin
  return query
  with subscribers as materialized (
    select s.id, service, p.pos, p.open from ${schema}.subscriptions s, ${schema}.latest_progress(s.id) p
    where producer = of_producer
  ), own_routes as materialized (
    select r.*, service, greatest(s.pos, since) as after
    from subscribers s, lateral (select * from ${schema}.routes where subscription = s.id offset 0) r
  ), ends as materialized (
    select * from ${schema}.topics(of_producer, (select min(after) from own_routes where after < coalesce(until, ${END})))
  ), unread as materialized (
    select array_agg(route) as routes, topic, after, upto, last_pos, last_nth from (
      select ${routeOfRank(`min(${RANK})`)} as route, topic, min(after) as after, max(least(until, t.pos)) as upto,
        t.pos as last_pos, t.nth as last_nth
      from own_routes r, lateral (select * from ends t where r.after < least(r.until, t.pos) and ${hears('r.service')} offset 0) t
      group by subscription, topic, t.pos, t.nth) ranges
    group by topic, after, upto, last_pos, last_nth
  ), parts (route, backlog, parked, retrying, oldest) as (
    select unnest(routes), 1 - first.nth + case when upto = last_pos then last_nth else
        (select nth from ${schema}.log where topic = u.topic and pos <= upto order by pos desc limit 1) end,
      0::bigint, 0::bigint, first.pos
    from unread u, lateral (
      select pos, nth from ${schema}.log where topic = u.topic and pos > after and pos <= upto order by pos limit 1) first
    union all
    -- An unread entry that has an exception is counted as that, below.
    select u.route, -count(*), 0, 0, null from subscribers s, lateral (
        select pos, topic from ${schema}.exceptions where subscription = s.id and pos > s.pos and state <> 'finished' offset 0) e,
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
      from ${schema}.exceptions where route = r.id and ${UNFINISHED}) e
  )
  select route, backlog, parked, retrying, (select created_at from ${schema}.log where producer = of_producer and pos = oldest)
  from (
    select route, sum(backlog) as backlog, sum(parked) as parked, sum(retrying) as retrying, min(oldest) as oldest
    from parts group by route) sums;
end $$;

-- How an entry stands in each service that hears it.
create function ${schema}.deliveries_of(entry ${schema}.log) returns json language plpgsql stable ${BY_INDEX} as $$
declare
  t record;
begin
  select entry.route, ${schema}.family(entry.route) as family, entry.recipient, entry.is_unicast into t;
  return (
    select coalesce(json_agg(d order by service), '[]') from (
      select service, coalesce(attempts, (state = 'finished')::integer) as attempts, error, state from (
        select service, e.attempts, e.error, case
            when e.state = 'ready' then case when e.is_held then 'held' when e.attempts > 0 then 'retrying' else 'pending' end
            when e.state = 'retired' then 'parked'
            when e.state is not null then e.state
            when h.is_owed or exists (
              select from json_array_elements(p.open) part where entry.pos = any(${schema}.positions_in(part))
            ) then 'pending'
            when h.has_had or s.id = any(u.adopters) then 'finished'
          end as state
        from ${schema}.subscriptions s cross join ${schema}.latest_progress(s.id) p
        left join ${schema}.exceptions e on e.subscription = s.id and e.pos = entry.pos
        left join ${schema}.untaken u on u.producer = entry.producer and u.pos = entry.pos
        cross join lateral (
          select bool_or(entry.pos > greatest(since, p.pos)) as is_owed, bool_or(entry.pos > origin) as has_had
          from ${schema}.routes r
          where r.subscription = s.id and entry.pos <= coalesce(until, ${END}) and ${hears('s.service')}) h
        where s.producer = entry.producer
      ) states where state is not null
      union all
      select null, 0, error, 'parked' from ${schema}.untaken
      where producer = entry.producer and pos = entry.pos and adopters = '{}') d);
end $$;
`;
