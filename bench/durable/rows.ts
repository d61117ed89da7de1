import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { RendezvousModule, RendezvousServer } from 'nestjs-kino';
import { Client } from 'pg';
import { PEER_ENV } from '../speed/peers.js';
import { Child } from '../support/child.js';
import type { Usage } from '../support/obey.js';
import type { Meeting, Player } from './player.js';

export interface Servers {
  readonly postgres: string;
  readonly rabbit: string;
}

/** A network, a schema or a queue, and processes, for one measurement. */
interface Scene {
  readonly meeting: Meeting;
  listener(service: string): Promise<Child<Player>>;
  producer(subscriptions: number): Promise<Child<Player>>;
  sql(text: string): Promise<unknown>;
}

let scenes = 0;

async function inScene<T>(
  servers: Servers,
  kind: Meeting['kind'],
  play: (scene: Scene) => Promise<T>,
): Promise<T> {
  const module = RendezvousModule.forRoot({ listen: '127.0.0.1:0' });
  const rendezvous = await NestFactory.createApplicationContext(module, { logger: false });
  const database = new Client(servers.postgres);
  await database.connect();
  const meeting = {
    kind,
    url: kind === 'kino' ? servers.postgres : servers.rabbit,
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
    return await play({
      meeting,
      listener: (service) => start((child) => child.run('listen', meeting, service)),
      producer: (subscriptions) => start((child) => child.run('produce', meeting, subscriptions)),
      sql: (text) => database.query(text),
    });
  } finally {
    await Promise.all(children.map((child) => child.stop('SIGKILL')));
    await database.query(`drop schema if exists ${meeting.name} cascade`);
    await Promise.all([database.end(), rendezvous.close()]);
  }
}

function rateOf(times: readonly number[]): number {
  return (1000 * (times.length - 1)) / (times.at(-1)! - times[0]!);
}

/** The rate at which a listener that has been down gets what it missed. */
export function drainRate(
  servers: Servers,
  kind: Meeting['kind'],
  events: number,
  keys: number,
): Promise<number> {
  return inScene(servers, kind, async (scene) => {
    const first = await scene.listener('mail');
    const producer = await scene.producer(1);
    await first.stop('SIGKILL');
    await producer.run('flood', events, keys);
    if (kind === 'kino') await producer.run('dispatched');
    return rateOf(await (await scene.listener('mail')).run('handled', events));
  });
}

export function idleLatencyMs(servers: Servers, kind: Meeting['kind']): Promise<number[]> {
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

export interface Flow {
  readonly rates: number[];
  readonly usage: Usage;
}

/** One listener's rate from emit to handler while another is down: before and after that has a backlog. */
export function besideBacklog(
  servers: Servers,
  { rounds, events, backlog }: { rounds: number; events: number; backlog: number },
): Promise<[Flow, Flow]> {
  return inScene(servers, 'kino', async (scene) => {
    const [down, up] = [await scene.listener('down'), await scene.listener('up')];
    const producer = await scene.producer(2);
    await down.stop('SIGKILL');
    const deliveries = `${scene.meeting.name}.deliveries`;
    const flow = async (): Promise<number> => {
      await producer.run('flood', events, 0);
      return rateOf(await up.run('handled', events));
    };
    const measure = async (before: () => Promise<unknown>): Promise<Flow> => {
      const rates: number[] = [];
      for (let round = 0; round < rounds; round++) {
        await before();
        rates.push(await flow());
      }
      return { rates, usage: await producer.usage({ collect: true }) };
    };
    await flow();
    const without = await measure(() => scene.sql(`truncate ${deliveries}`));
    // Copies of a real row make the backlog, which is quicker than emitting each.
    const columns =
      'subscription, listener, state, due_at, message_id, route, headers, payload, created_at';
    await scene.sql(`insert into ${deliveries} (${columns}) select ${columns}
      from (select * from ${deliveries} order by id limit 1) oldest, generate_series(1, ${backlog})`);
    await scene.sql('checkpoint');
    return [without, await measure(async () => {})];
  });
}
