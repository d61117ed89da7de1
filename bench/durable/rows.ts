import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { RendezvousModule, RendezvousServer } from 'nestjs-kino';
import { Client } from 'pg';
import { PEER_ENV } from '../speed/peers.js';
import { Child } from '../support/child.js';
import type { Usage } from '../support/obey.js';
import type { Kind, Meeting } from './contenders.js';
import type { Load, Player } from './player.js';

export interface Servers {
  readonly postgres: string;
  readonly rabbit: string;
}

/** A network, a schema or a queue, and processes, for one measurement. */
interface Scene {
  readonly meeting: Meeting;
  /** One process, with an app for each service. */
  listener(...services: string[]): Promise<Child<Player>>;
  producer(subscriptions: number): Promise<Child<Player>>;
  sql(text: string): Promise<{ rows: Record<string, string>[] }>;
}

const inBulk = (events: number, keys = 0): Load => ({
  events,
  keys,
  writers: 4,
  perTransaction: 100,
});
const oneByOne = (events: number, keys = 0): Load => ({
  events,
  keys,
  writers: 32,
  perTransaction: 1,
});

let scenes = 0;

async function inScene<T>(
  servers: Servers,
  kind: Kind,
  play: (scene: Scene) => Promise<T>,
): Promise<T> {
  const module = RendezvousModule.forRoot({ listen: '127.0.0.1:0' });
  const rendezvous = await NestFactory.createApplicationContext(module, { logger: false });
  const database = new Client(servers.postgres);
  await database.connect();
  const meeting = {
    kind,
    url: kind === 'rabbit' ? servers.rabbit : servers.postgres,
    name: `scene_${++scenes}`,
    rendezvous: rendezvous.get(RendezvousServer).address,
  };
  const children: Child<Player>[] = [];
  const start = async (begin: (child: Child<Player>) => Promise<void>): Promise<Child<Player>> => {
    const child = new Child<Player>(new URL('player.js', import.meta.url), PEER_ENV);
    children.push(child);
    await begin(child);
    return child;
  };
  try {
    if (kind === 'outbox') {
      await database.query(`create schema ${meeting.name};
        create table ${meeting.name}.outbox (id bigserial primary key, message_id text, route text, key text,
          headers jsonb, payload jsonb, created_at timestamptz default clock_timestamp())`);
    }
    return await play({
      meeting,
      listener: (...services) =>
        start(async (child) => {
          for (const service of services) await child.run('listen', meeting, service);
        }),
      producer: (subscriptions) => start((child) => child.run('produce', meeting, subscriptions)),
      sql: (text) => database.query(text),
    });
  } finally {
    await Promise.all(children.map((child) => child.stop('SIGKILL')));
    await database.query(`rollback; drop schema if exists ${meeting.name} cascade`);
    await database.query('checkpoint');
    await Promise.all([database.end(), rendezvous.close()]);
  }
}

function rateOf(times: readonly number[]): number {
  return (1000 * (times.length - 1)) / (times.at(-1)! - times[0]!);
}

/** The rate at which a listener that has been down gets what it missed. */
export function drainRate(
  servers: Servers,
  kind: Kind,
  events: number,
  keys: number,
): Promise<number> {
  return inScene(servers, kind, async (scene) => {
    const first = await scene.listener('mail');
    const producer = await scene.producer(1);
    await first.stop('SIGKILL');
    await producer.run('flood', inBulk(events, keys));
    await producer.run('logged');
    return rateOf(await (await scene.listener('mail')).run('handled', events));
  });
}

export function idleLatencyMs(servers: Servers, kind: Kind): Promise<number[]> {
  const [count, everyMs] = [200, 100];
  return inScene(servers, kind, async (scene) => {
    const listener = await scene.listener('mail');
    const producer = await scene.producer(1);
    await sleep(2_000);
    const sentAt = await producer.run('trickle', count, everyMs);
    const handledAt = await listener.run('handled', count);
    return handledAt.map((at, index) => at - sentAt[index]!);
  });
}

/** Events a second, from the first transaction to the last commit, and to the last handler. */
export interface Rates {
  readonly committed: number;
  readonly handled: number;
}

async function flow(
  producer: Child<Player>,
  listener: Child<Player> | undefined,
  load: Load,
  services = 1,
): Promise<Rates> {
  const { startedAt, endedAt } = await producer.run('flood', load);
  const handledAt = (await listener?.run('handled', services * load.events))?.at(-1) ?? endedAt;
  const rate = (until: number): number => (1000 * load.events) / (until - startedAt);
  return { committed: rate(endedAt), handled: rate(handledAt) };
}

/** 32 writers commit one event each time, after a warm-up of as many, in which V8 compiles their code. */
export function transactionRates(
  servers: Servers,
  kind: Kind,
  events: number,
  keys: number,
  commitMs = 0,
): Promise<Rates> {
  return inScene(servers, kind, async (scene) => {
    // The delay stands in for a slow disk or a standby. It applies to the connections that are opened next.
    await scene.sql(
      `alter database postgres set commit_siblings = 0; alter database postgres set commit_delay = ${1000 * commitMs}`,
    );
    try {
      const listener = kind === 'outbox' ? undefined : await scene.listener('mail');
      const producer = await scene.producer(1);
      await flow(producer, listener, oneByOne(events, keys));
      return await flow(producer, listener, oneByOne(events, keys));
    } finally {
      await scene.sql('alter database postgres reset all');
    }
  });
}

/** The bytes of WAL for each event, from its transaction until that many services have finished it. */
export function walBytes(
  servers: Servers,
  services: number,
  events: number,
  keys: number,
): Promise<number> {
  return inScene(servers, 'kino', async (scene) => {
    const listener = await scene.listener(
      ...Array.from({ length: services }, (_, n) => `service-${n}`),
    );
    const producer = await scene.producer(services);
    const position = async (): Promise<number> =>
      Number(
        (await scene.sql(`select pg_current_wal_insert_lsn() - '0/0' as bytes`)).rows[0]!.bytes,
      );
    const before = await position();
    await flow(producer, listener, oneByOne(events, keys), services);
    await producer.run('measureBacklogs');
    return ((await position()) - before) / events;
  });
}

/** The rate to the handler after 100,000 other events, with or without a snapshot that is older than those. */
export function rateAfterMany(
  servers: Servers,
  holdsSnapshot: boolean,
  events: number,
  keys: number,
): Promise<number> {
  return inScene(servers, 'kino', async (scene) => {
    const listener = await scene.listener('mail');
    const producer = await scene.producer(1);
    if (holdsSnapshot) await scene.sql('begin isolation level repeatable read; select 1');
    await flow(producer, listener, inBulk(100_000, keys));
    return (await flow(producer, listener, oneByOne(events, keys))).handled;
  });
}

export interface BesideBacklog {
  readonly rates: readonly [without: number, beside: number];
  readonly usage: readonly [without: Usage, beside: Usage];
  /** How long `backlogs()` took, each time that it was asked. */
  readonly figuresMs: readonly number[];
}

/** One listener's rate while 199 others are down, before and after those have a large backlog. */
export function besideBacklog(
  servers: Servers,
  events: number,
  backlog: number,
): Promise<BesideBacklog> {
  return inScene(servers, 'kino', async (scene) => {
    const { name } = scene.meeting;
    const up = await scene.listener('up');
    const producer = await scene.producer(1);
    await scene.sql(`select ${name}.subscribe('orders', 'down-' || n, '[{"route":"orders.placed","traits":0,"ageMs":0}]', '{}')
      from generate_series(1, 199) n`);
    const measure = async (): Promise<[number, Usage]> => [
      (await flow(producer, up, inBulk(events))).handled,
      await producer.usage({ collect: true }),
    ];
    await measure();
    const without = await measure();
    // Copies of a real entry make the backlog, which is quicker than emitting each. Only the others are owed them.
    await scene.sql(`select ${name}.fence(s) from ${name}.subscriptions s where service = 'up';
      update ${name}.routes set since = ${name}.head('orders') + ${backlog} where subscription = 1;
      insert into ${name}.log (pos, nth, message_id, total_bytes, topic, logged_at, created_at, sequencer, is_unicast, producer, route, headers, payload)
      select pos + n, nth + n, 'copy.' || n, total_bytes + n, topic, logged_at, created_at, 0, is_unicast, producer, route, headers, payload
      from (select * from ${name}.log order by pos desc limit 1) newest, generate_series(1, ${backlog}) n`);
    await scene.sql('checkpoint');
    await measure();
    const beside = await measure();
    const figuresMs: number[] = [];
    for (let round = 0; round < 5; round++) {
      const { ms, total } = await producer.run('measureBacklogs');
      if (total < 199 * backlog) throw new Error(`The backlogs add up to only ${total}.`);
      figuresMs.push(ms);
    }
    return { rates: [without[0], beside[0]], usage: [without[1], beside[1]], figuresMs };
  });
}
