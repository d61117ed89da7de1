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
  perform "format_1".lock_subscriptions(array(select distinct unnest(subscription_ids)));
  return query
  with taken as (
    delete from "format_1".messages where id = any(message_ids) and error is null returning *
  ), pairs as (
    select m.*, p.subscription, p.place
    from taken m, lateral (
      select subscription_ids[place] as subscription, place
      from unnest(array_positions(message_ids, m.id)) place) p
  ), added as (
    insert into "format_1".deliveries
      (subscription, state, due_at, message_id, route, key, headers, payload, created_at)
    select subscription,
      case
        when key is null then 'ready'
        when row_number() over (partition by subscription, key order by place) > 1 then 'held'
        else coalesce((
          select 'held'::text from "format_1".deliveries d
          where d.subscription = p.subscription and d.key = p.key order by d.id desc limit 1), 'ready')
      end,
      now(), message_id, route, key, headers, payload, coalesce(due_at, created_at)
    from pairs p order by place
  ), parked as (
    update "format_1".messages set error = reasons[array_position(parked_ids, id)]
    where id = any(parked_ids) and error is null returning id
  )
  select id from taken union all select id from parked;
end $$;

CREATE TABLE format_1.deliveries (
    subscription integer NOT NULL,
    id bigint NOT NULL,
    state text NOT NULL,
    due_at timestamp with time zone NOT NULL,
    owner text,
    attempts integer DEFAULT 0 NOT NULL,
    error text,
    message_id text NOT NULL,
    route text NOT NULL,
    key text,
    headers text NOT NULL,
    payload bytea NOT NULL,
    created_at timestamp with time zone NOT NULL
);

CREATE FUNCTION format_1.exchange(of_subscription integer, replica text, finished bigint[], max_count integer, max_bytes bigint) RETURNS SETOF format_1.deliveries
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
begin
  perform from "format_1".replicas where id = replica for key share;
  if not found then return; end if;
  perform "format_1".remove(of_subscription, array(
    select id from "format_1".deliveries
    where subscription = of_subscription and id = any(finished) and owner is not distinct from replica));
  return query
  update "format_1".deliveries set state = 'sent', owner = replica
  where subscription = of_subscription and id = any(array(
    select id from (
      select id, sum(size) over (order by due_at, id rows unbounded preceding) - size as bytes_before
      from (
        select id, due_at, octet_length(payload) + octet_length(headers) as size
        from "format_1".deliveries
        where subscription = of_subscription and state = 'ready' and due_at <= now()
        order by due_at, id limit max_count) due
    ) sized where bytes_before < max_bytes))
  returning *;
end $$;

CREATE FUNCTION format_1.lock_subscriptions(ids integer[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
begin
  update "format_1".subscriptions set changed_at = now() where id in (
    select id from "format_1".subscriptions where id = any(ids) order by id for no key update);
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
  update "format_1".messages set id = default where ctid = new.ctid;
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
  perform "format_1".lock_subscriptions(array[of_subscription]);
  with gone as (
    delete from "format_1".deliveries where subscription = of_subscription and id = any(ids)
    returning id, key
  )
  update "format_1".deliveries set state = 'ready'
  where subscription = of_subscription and id = any(array(
    select (
      select d.id from "format_1".deliveries d
      where d.subscription = of_subscription and d.key = gone.key and d.id > gone.id
      order by d.id limit 1)
    from gone where gone.key is not null));
end $$;

CREATE FUNCTION format_1.retire(ids text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
begin
  delete from "format_1".replicas where id = any(ids);
  update "format_1".deliveries set state = 'ready', owner = null where owner = any(ids);
end $$;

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

CREATE TABLE format_1.marks (
    service text NOT NULL,
    message_id text NOT NULL,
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

CREATE TABLE format_1.replicas (
    id text NOT NULL,
    producer text NOT NULL,
    seen_at timestamp with time zone NOT NULL
);

CREATE TABLE format_1.subscriptions (
    id integer NOT NULL,
    producer text NOT NULL,
    service text NOT NULL,
    route text NOT NULL,
    traits integer NOT NULL,
    revision bigint NOT NULL,
    changed_at timestamp with time zone DEFAULT now() NOT NULL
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

INSERT INTO format_1.deliveries OVERRIDING SYSTEM VALUE VALUES (4, 2, 'held', '2026-12-31 22:19:39.161917+00', NULL, 0, NULL, 'orders-74f15227debd.2', 'orders.placed@1', 'a', '{"origin":{"id":"orders-74f15227debd","service":"orders","serial":2},"codec":"msgpack","metadata":"{\"tenant\":\"acme\"}"}', '\x82a2696402a26174d7ff007a120000000000', '2026-12-31 22:19:38.237258+00');
INSERT INTO format_1.deliveries OVERRIDING SYSTEM VALUE VALUES (3, 3, 'sent', '2026-12-31 22:19:39.161917+00', 'orders-74f15227debd', 0, NULL, 'orders-74f15227debd.4', 'stock.low', NULL, '{"origin":{"id":"orders-74f15227debd","service":"orders","serial":4},"codec":"json"}', '\x2273656e7422', '2026-12-31 22:19:38.239984+00');
INSERT INTO format_1.deliveries OVERRIDING SYSTEM VALUE VALUES (4, 1, 'parked', '2026-12-31 22:19:39.211498+00', NULL, 1, 'HANDLER_FAILED: The handler of "orders.placed@1" on mail-11c2ab2043d7 failed: The mail server is down', 'orders-74f15227debd.1', 'orders.placed@1', 'a', '{"origin":{"id":"orders-74f15227debd","service":"orders","serial":1},"codec":"msgpack","metadata":"{\"tenant\":\"acme\"}"}', '\x82a2696401a26174d7ff003d090000000000', '2026-12-31 22:19:38.233001+00');
INSERT INTO format_1.deliveries OVERRIDING SYSTEM VALUE VALUES (3, 4, 'ready', '2026-12-31 22:19:39.21312+00', NULL, 0, NULL, 'orders-74f15227debd.11', 'stock.low', NULL, '{"origin":{"id":"orders-74f15227debd","service":"orders","serial":11},"codec":"json"}', '\x22726561647922', '2026-12-31 22:19:39.204907+00');

INSERT INTO format_1.format VALUES (1);

INSERT INTO format_1.marks VALUES ('mail', 'orders-74f15227debd.1', 'f30790c4db2ea47b767ccf977c3311f1', '2026-12-31 22:19:39.201383+00');

INSERT INTO format_1.messages VALUES (5, 'orders', 'orders-74f15227debd.3', 'unheard', NULL, '{"origin":{"id":"orders-74f15227debd","service":"orders","serial":3},"codec":"json"}', '\x22c3a922', '2026-12-31 22:19:38.239048+00', NULL, 'NO_ROUTE: No durable handler takes "unheard".', false);
INSERT INTO format_1.messages VALUES (8, 'orders', 'orders-74f15227debd.12', 'stock.low', NULL, '{"origin":{"id":"orders-74f15227debd","service":"orders","serial":12},"codec":"json"}', '\x2274696d657222', '2026-12-31 22:19:39.208468+00', '2116-12-09 22:19:39.208468+00', NULL, false);
INSERT INTO format_1.messages VALUES (9, 'orders', 'orders-74f15227debd.14', 'stock.low', NULL, '{"origin":{"id":"orders-74f15227debd","service":"orders","serial":14},"codec":"json"}', '\x22756e6469737061746368656422', '2026-12-31 22:19:39.820204+00', NULL, NULL, false);

INSERT INTO format_1.replicas VALUES ('mail-b1a4c851858e', 'mail', '2026-12-31 22:19:39.176048+00');
INSERT INTO format_1.replicas VALUES ('orders-74f15227debd', 'orders', '2026-12-31 22:19:39.21656+00');

INSERT INTO format_1.subscriptions OVERRIDING SYSTEM VALUE VALUES (1, 'mail', 'audit', 'stock.*', 0, 1, '2026-12-31 22:19:38.180965+00');
INSERT INTO format_1.subscriptions OVERRIDING SYSTEM VALUE VALUES (2, 'mail', 'mail', 'orders.placed@1', 1, 2, '2026-12-31 22:19:38.180965+00');
INSERT INTO format_1.subscriptions OVERRIDING SYSTEM VALUE VALUES (3, 'orders', 'audit', 'stock.*', 0, 3, '2026-12-31 22:19:39.21312+00');
INSERT INTO format_1.subscriptions OVERRIDING SYSTEM VALUE VALUES (4, 'orders', 'mail', 'orders.placed@1', 1, 4, '2026-12-31 22:19:39.226707+00');

SELECT pg_catalog.setval('format_1.deliveries_id_seq', 4, true);

SELECT pg_catalog.setval('format_1.messages_id_seq', 9, true);

SELECT pg_catalog.setval('format_1.subscriptions_id_seq', 4, true);

SELECT pg_catalog.setval('format_1.subscriptions_revision_seq', 4, true);

ALTER TABLE ONLY format_1.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (subscription, id);

ALTER TABLE ONLY format_1.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (service, message_id, handler);

ALTER TABLE ONLY format_1.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (id);

ALTER TABLE ONLY format_1.replicas
    ADD CONSTRAINT replicas_pkey PRIMARY KEY (id);

ALTER TABLE ONLY format_1.subscriptions
    ADD CONSTRAINT subscriptions_pkey PRIMARY KEY (id);

CREATE INDEX deliveries_owner_subscription_idx ON format_1.deliveries USING btree (owner, subscription) WHERE (owner IS NOT NULL);

CREATE INDEX deliveries_subscription_due_at_id_idx ON format_1.deliveries USING btree (subscription, due_at, id) WHERE (state = 'ready'::text);

CREATE INDEX deliveries_subscription_id_idx ON format_1.deliveries USING btree (subscription, id) WHERE (state = 'parked'::text);

CREATE INDEX deliveries_subscription_key_id_idx ON format_1.deliveries USING btree (subscription, key, id) WHERE (key IS NOT NULL);

CREATE INDEX marks_service_created_at_idx ON format_1.marks USING btree (service, created_at);

CREATE INDEX messages_producer_created_at_idx ON format_1.messages USING btree (producer, created_at) WHERE (error IS NOT NULL);

CREATE INDEX messages_producer_due_at_id_idx ON format_1.messages USING btree (producer, due_at, id) WHERE ((due_at IS NOT NULL) AND (error IS NULL));

CREATE INDEX messages_producer_id_idx ON format_1.messages USING btree (producer, id) WHERE ((due_at IS NULL) AND (error IS NULL));

CREATE UNIQUE INDEX subscriptions_producer_service_md5_idx ON format_1.subscriptions USING btree (producer, service, md5(route));

CREATE CONSTRAINT TRIGGER number_at_commit AFTER INSERT ON format_1.messages DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (((new.key IS NOT NULL) AND (new.due_at IS NULL))) EXECUTE FUNCTION format_1.number_at_commit();

ALTER TABLE ONLY format_1.deliveries
    ADD CONSTRAINT deliveries_subscription_fkey FOREIGN KEY (subscription) REFERENCES format_1.subscriptions(id) ON DELETE CASCADE;
