-- Stored format 1, as pg_dump wrote it, with a message in every state. It never changes.

CREATE SCHEMA format_1;

CREATE FUNCTION format_1.dispatch(message_ids bigint[], subscription_ids integer[], parked_ids bigint[], reasons text[]) RETURNS SETOF bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
begin
  perform "format_1".lock_listeners(array(select distinct unnest(subscription_ids)));
  return query
  with taken as (
    delete from "format_1".messages where id = any(message_ids) and error is null returning *
  ), pairs as (
    select m.*, p.subscription, p.place,
      (select listener from "format_1".subscriptions where id = p.subscription) as listener
    from taken m, lateral (
      select subscription_ids[place] as subscription, place
      from unnest(array_positions(message_ids, m.id)) place) p
  ), added as (
    insert into "format_1".deliveries
      (subscription, listener, state, due_at, message_id, route, key, headers, payload, created_at)
    select subscription, listener,
      case
        when key is null then 'ready'
        when row_number() over (partition by listener, key order by place) > 1 then 'held'
        else coalesce((
          select 'held'::text from "format_1".deliveries d
          where d.listener = p.listener and d.key = p.key order by d.id desc limit 1), 'ready')
      end,
      now(), message_id, route, key, headers, payload, coalesce(due_at, created_at)
    from pairs p order by place
  ), parked as (
    update "format_1".messages set error = reasons[array_position(parked_ids, id)]
    where id = any(parked_ids) and error is null returning id
  )
  select id from taken union all select id from parked;
end $$;

CREATE FUNCTION format_1.exchange(of_subscription integer, of_replica text, finished bigint[], kept bigint[], max_count integer, max_bytes bigint) RETURNS TABLE(id bigint, route text, key text, headers text, payload bytea, attempts integer, error text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
#variable_conflict use_column
declare
  own bigint[];
begin
  perform "format_1".lock_listeners(array[of_subscription]);
  select ids into own from "format_1".claims where subscription = of_subscription and replica = of_replica;
  if cardinality(finished) > 0 then
    perform "format_1".remove(of_subscription, array(select unnest(finished) intersect select unnest(own)));
  end if;
  own := array(select unnest(kept) intersect select unnest(own));
  return query
  with due as (
    select *, sum(size) over (order by due_at, id rows unbounded preceding) - size as bytes_before
    from (
      select id, route, key, headers, payload, attempts, error, due_at,
        octet_length(payload) + octet_length(headers) as size
      from "format_1".deliveries
      where subscription = of_subscription and state = 'ready' and due_at <= now() and id not in (
        select unnest(own) union all
        select unnest(ids) from "format_1".claims where subscription = of_subscription and replica <> of_replica)
      order by due_at, id limit max_count) oldest
  ), claimed as (
    insert into "format_1".claims
    values (of_subscription, of_replica, own || array(select id from due where bytes_before < max_bytes))
    on conflict (subscription, replica) do update set ids = excluded.ids
  )
  select id, route, key, headers, payload, attempts, error from due where bytes_before < max_bytes;
end $$;

CREATE FUNCTION format_1.forget(of_subscription integer) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
declare
  of_listener integer;
begin
  perform "format_1".lock_listeners(array[of_subscription]);
  delete from "format_1".subscriptions where id = of_subscription returning listener into of_listener;
  update "format_1".deliveries set state = 'ready' where state = 'held' and ctid = any(array(
    select distinct on (key) ctid from "format_1".deliveries
    where listener = of_listener and key is not null order by key, id));
end $$;

CREATE FUNCTION format_1.lock_listeners(subscription_ids integer[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
begin
  update "format_1".listeners set changed_at = now() where id = any(array(
    select id from "format_1".listeners
    where id = any(array(select listener from "format_1".subscriptions where id = any(subscription_ids)))
    order by id for no key update));
end $$;

CREATE FUNCTION format_1.number_at_commit() RETURNS trigger
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
begin
  update "format_1".messages
  set id = default, created_at = clock_timestamp(),
    due_at = case when due_at is not null then greatest(due_at, clock_timestamp()) end
  where ctid = new.ctid;
  return null;
end $$;

CREATE FUNCTION format_1.remove(of_subscription integer, ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
begin
  perform "format_1".lock_listeners(array[of_subscription]);
  with gone as (
    delete from "format_1".deliveries where subscription = of_subscription and id = any(ids)
    returning id, listener, key
  )
  update "format_1".deliveries set state = 'ready' where ctid = any(array(
    select (
      select d.ctid from "format_1".deliveries d
      where d.listener = gone.listener and d.key = gone.key and d.id > gone.id order by d.id limit 1)
    from gone where gone.key is not null));
end $$;

CREATE TABLE format_1.claims (
    subscription integer NOT NULL,
    replica text NOT NULL,
    ids bigint[] NOT NULL
);
ALTER TABLE ONLY format_1.claims ALTER COLUMN ids SET STORAGE EXTERNAL;

CREATE TABLE format_1.deliveries (
    subscription integer NOT NULL,
    id bigint NOT NULL,
    listener integer NOT NULL,
    state text NOT NULL,
    due_at timestamp with time zone NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    error text,
    message_id text NOT NULL,
    route text NOT NULL,
    key text,
    headers text NOT NULL,
    payload bytea NOT NULL,
    created_at timestamp with time zone NOT NULL
);

ALTER TABLE format_1.deliveries ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME format_1.deliveries_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE format_1.format (
    version integer NOT NULL
);

CREATE TABLE format_1.listeners (
    id integer NOT NULL,
    producer text NOT NULL,
    service text NOT NULL,
    changed_at timestamp with time zone DEFAULT now() NOT NULL
);

ALTER TABLE format_1.listeners ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME format_1.listeners_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE format_1.marks (
    service text NOT NULL,
    message_id text NOT NULL,
    name text NOT NULL,
    handler text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE format_1.messages (
    id bigint NOT NULL,
    producer text NOT NULL,
    message_id text NOT NULL,
    route text NOT NULL,
    key text,
    headers text NOT NULL,
    payload bytea NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    due_at timestamp with time zone,
    error text,
    was_parked boolean DEFAULT false NOT NULL
);

CREATE SEQUENCE format_1.messages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER SEQUENCE format_1.messages_id_seq OWNED BY format_1.messages.id;

CREATE TABLE format_1.subscriptions (
    id integer NOT NULL,
    listener integer NOT NULL,
    route text NOT NULL,
    traits integer NOT NULL,
    revision bigint NOT NULL
);

CREATE VIEW format_1.named_subscriptions AS
 SELECT s.id,
    s.listener,
    s.route,
    s.traits,
    s.revision,
    l.producer,
    l.service
   FROM (format_1.subscriptions s
     JOIN format_1.listeners l ON ((l.id = s.listener)));

CREATE TABLE format_1.replicas (
    id text NOT NULL,
    producer text NOT NULL,
    seen_at timestamp with time zone NOT NULL
);

ALTER TABLE format_1.subscriptions ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME format_1.subscriptions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE SEQUENCE format_1.subscriptions_revision_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER SEQUENCE format_1.subscriptions_revision_seq OWNED BY format_1.subscriptions.revision;

ALTER TABLE ONLY format_1.messages ALTER COLUMN id SET DEFAULT nextval('format_1.messages_id_seq'::regclass);

ALTER TABLE ONLY format_1.subscriptions ALTER COLUMN revision SET DEFAULT nextval('format_1.subscriptions_revision_seq'::regclass);

INSERT INTO format_1.claims VALUES (3, 'orders-0c2b62a4f776', '{3}');
INSERT INTO format_1.claims VALUES (4, 'orders-0c2b62a4f776', '{}');

INSERT INTO format_1.deliveries OVERRIDING SYSTEM VALUE VALUES (4, 2, 4, 'held', '2026-12-31 22:53:39.273387+00', 0, NULL, 'orders-0c2b62a4f776.2', 'orders.placed@1', 'a', '{"origin":{"id":"orders-0c2b62a4f776","service":"orders","serial":2},"codec":"msgpack","metadata":"{\"tenant\":\"acme\"}"}', '\x82a2696402a26174d7ff007a120000000000', '2026-12-31 22:53:38.237199+00');
INSERT INTO format_1.deliveries OVERRIDING SYSTEM VALUE VALUES (3, 3, 3, 'ready', '2026-12-31 22:53:39.273387+00', 0, NULL, 'orders-0c2b62a4f776.4', 'stock.low', NULL, '{"origin":{"id":"orders-0c2b62a4f776","service":"orders","serial":4},"codec":"json"}', '\x2273656e7422', '2026-12-31 22:53:38.241179+00');
INSERT INTO format_1.deliveries OVERRIDING SYSTEM VALUE VALUES (3, 4, 3, 'ready', '2026-12-31 22:53:39.298088+00', 0, NULL, 'orders-0c2b62a4f776.11', 'stock.low', NULL, '{"origin":{"id":"orders-0c2b62a4f776","service":"orders","serial":11},"codec":"json"}', '\x22726561647922', '2026-12-31 22:53:39.293955+00');
INSERT INTO format_1.deliveries OVERRIDING SYSTEM VALUE VALUES (4, 1, 4, 'parked', '2026-12-31 22:53:39.307775+00', 1, 'HANDLER_FAILED: The handler of "orders.placed@1" on mail-2a778d97d54b failed: The mail server is down', 'orders-0c2b62a4f776.1', 'orders.placed@1', 'a', '{"origin":{"id":"orders-0c2b62a4f776","service":"orders","serial":1},"codec":"msgpack","metadata":"{\"tenant\":\"acme\"}"}', '\x82a2696401a26174d7ff003d090000000000', '2026-12-31 22:53:38.235763+00');

INSERT INTO format_1.format VALUES (1);

INSERT INTO format_1.listeners OVERRIDING SYSTEM VALUE VALUES (1, 'mail', 'audit', '2026-12-31 22:53:38.200293+00');
INSERT INTO format_1.listeners OVERRIDING SYSTEM VALUE VALUES (2, 'mail', 'mail', '2026-12-31 22:53:38.200293+00');
INSERT INTO format_1.listeners OVERRIDING SYSTEM VALUE VALUES (3, 'orders', 'audit', '2026-12-31 22:53:39.298088+00');
INSERT INTO format_1.listeners OVERRIDING SYSTEM VALUE VALUES (4, 'orders', 'mail', '2026-12-31 22:53:39.321906+00');

INSERT INTO format_1.marks VALUES ('mail', 'orders-0c2b62a4f776.1', '', '["\u0001orders.placed@1","Scripted.handle",-1]', '2026-12-31 22:53:39.300007+00');

INSERT INTO format_1.messages VALUES (5, 'orders', 'orders-0c2b62a4f776.3', 'unheard', NULL, '{"origin":{"id":"orders-0c2b62a4f776","service":"orders","serial":3},"codec":"json"}', '\x22c3a922', '2026-12-31 22:53:38.239935+00', NULL, 'NO_ROUTE: No durable handler takes "unheard".', false);
INSERT INTO format_1.messages VALUES (8, 'orders', 'orders-0c2b62a4f776.12', 'stock.low', NULL, '{"origin":{"id":"orders-0c2b62a4f776","service":"orders","serial":12},"codec":"json"}', '\x2274696d657222', '2026-12-31 22:53:39.296751+00', '2116-12-09 22:53:39.296751+00', NULL, false);
INSERT INTO format_1.messages VALUES (9, 'orders', 'orders-0c2b62a4f776.14', 'stock.low', NULL, '{"origin":{"id":"orders-0c2b62a4f776","service":"orders","serial":14},"codec":"json"}', '\x22756e6469737061746368656422', '2026-12-31 22:53:39.910855+00', NULL, NULL, false);

INSERT INTO format_1.replicas VALUES ('mail-eb39c50bece5', 'mail', '2026-12-31 22:53:39.194546+00');
INSERT INTO format_1.replicas VALUES ('orders-0c2b62a4f776', 'orders', '2026-12-31 22:53:39.22133+00');

INSERT INTO format_1.subscriptions OVERRIDING SYSTEM VALUE VALUES (1, 1, 'stock.*', 0, 1);
INSERT INTO format_1.subscriptions OVERRIDING SYSTEM VALUE VALUES (2, 2, 'orders.placed@1', 1, 2);
INSERT INTO format_1.subscriptions OVERRIDING SYSTEM VALUE VALUES (3, 3, 'stock.*', 0, 3);
INSERT INTO format_1.subscriptions OVERRIDING SYSTEM VALUE VALUES (4, 4, 'orders.placed@1', 1, 4);

SELECT pg_catalog.setval('format_1.deliveries_id_seq', 4, true);

SELECT pg_catalog.setval('format_1.listeners_id_seq', 4, true);

SELECT pg_catalog.setval('format_1.messages_id_seq', 9, true);

SELECT pg_catalog.setval('format_1.subscriptions_id_seq', 4, true);

SELECT pg_catalog.setval('format_1.subscriptions_revision_seq', 4, true);

ALTER TABLE ONLY format_1.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (subscription, replica);

ALTER TABLE ONLY format_1.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (subscription, id);

ALTER TABLE ONLY format_1.listeners
    ADD CONSTRAINT listeners_pkey PRIMARY KEY (id);

ALTER TABLE ONLY format_1.listeners
    ADD CONSTRAINT listeners_producer_service_key UNIQUE (producer, service);

ALTER TABLE ONLY format_1.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (service, message_id, name);

ALTER TABLE ONLY format_1.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (id);

ALTER TABLE ONLY format_1.replicas
    ADD CONSTRAINT replicas_pkey PRIMARY KEY (id);

ALTER TABLE ONLY format_1.subscriptions
    ADD CONSTRAINT subscriptions_pkey PRIMARY KEY (id);

CREATE INDEX deliveries_listener_key_id_idx ON format_1.deliveries USING btree (listener, key, id) WHERE (key IS NOT NULL);

CREATE INDEX deliveries_subscription_due_at_id_idx ON format_1.deliveries USING btree (subscription, due_at, id) WHERE (state = 'ready'::text);

CREATE INDEX deliveries_subscription_id_idx ON format_1.deliveries USING btree (subscription, id) WHERE (state = 'parked'::text);

CREATE INDEX marks_service_created_at_idx ON format_1.marks USING btree (service, created_at);

CREATE INDEX messages_producer_created_at_idx ON format_1.messages USING btree (producer, created_at) WHERE (error IS NOT NULL);

CREATE INDEX messages_producer_due_at_id_idx ON format_1.messages USING btree (producer, due_at, id) WHERE ((due_at IS NOT NULL) AND (error IS NULL));

CREATE INDEX messages_producer_id_idx ON format_1.messages USING btree (producer, id) WHERE ((due_at IS NULL) AND (error IS NULL));

CREATE UNIQUE INDEX subscriptions_listener_md5_idx ON format_1.subscriptions USING btree (listener, md5(route));

CREATE CONSTRAINT TRIGGER number_at_commit AFTER INSERT ON format_1.messages DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN ((new.key IS NOT NULL)) EXECUTE FUNCTION format_1.number_at_commit();

ALTER TABLE ONLY format_1.claims
    ADD CONSTRAINT claims_replica_fkey FOREIGN KEY (replica) REFERENCES format_1.replicas(id) ON DELETE CASCADE;

ALTER TABLE ONLY format_1.claims
    ADD CONSTRAINT claims_subscription_fkey FOREIGN KEY (subscription) REFERENCES format_1.subscriptions(id) ON DELETE CASCADE;

ALTER TABLE ONLY format_1.deliveries
    ADD CONSTRAINT deliveries_subscription_fkey FOREIGN KEY (subscription) REFERENCES format_1.subscriptions(id) ON DELETE CASCADE;

ALTER TABLE ONLY format_1.subscriptions
    ADD CONSTRAINT subscriptions_listener_fkey FOREIGN KEY (listener) REFERENCES format_1.listeners(id);
