// A producer or a listener, of any contender.
import { setTimeout as sleep } from 'node:timers/promises';
import { Pool, type PoolClient } from 'pg';
import { resolvePeers } from '../speed/peers.js';
import { obey } from '../support/obey.js';
import { CONTENDERS, type Meeting, type Sender } from './contenders.js';

/** Who writes events, and how. `keys` is how many different ones they have, or 0 for none. */
export interface Load {
  readonly events: number;
  readonly writers: number;
  readonly perTransaction: number;
  readonly keys: number;
}

/** All processes of a machine share this clock. */
const nowMs = (): number => Number(process.hrtime.bigint()) / 1e6;

const handledAt: number[] = [];
let sender: Sender;
let pool: Pool | undefined;

resolvePeers();

/** Sends the events with these numbers as one transaction, and resolves to when it began to commit. */
async function send(numbers: number[], keys: number): Promise<number> {
  const one = (n: number, transaction?: PoolClient) =>
    sender.send({ text: 'x'.repeat(200), n }, keys ? n % keys : undefined, transaction!);
  if (!pool) {
    const startedAt = nowMs();
    await Promise.all(numbers.map((n) => one(n)));
    return startedAt;
  }
  const transaction = await pool.connect();
  await transaction.query('begin');
  for (const n of numbers) await one(n, transaction);
  const startedAt = nowMs();
  await transaction.query('commit');
  transaction.release();
  return startedAt;
}

const commands = obey({
  async listen(meeting: Meeting, service: string) {
    await CONTENDERS[meeting.kind].listen(meeting, service, () => void handledAt.push(nowMs()));
  },

  /** Resolves to when each event was handled, once there have been this many. */
  async handled(count: number) {
    while (handledAt.length < count) await sleep(20);
    return handledAt.splice(0);
  },

  async produce(meeting: Meeting, subscriptions: number) {
    sender = await CONTENDERS[meeting.kind].sender(meeting);
    if (meeting.kind !== 'rabbit') pool = new Pool({ connectionString: meeting.url, max: 32 });
    while (sender.durable && (await sender.durable.backlogs()).length < subscriptions)
      await sleep(20);
  },

  /** Resolves to when it began and ended. */
  async flood({ events, writers, perTransaction, keys }: Load) {
    const startedAt = nowMs();
    const firsts = Array.from(
      { length: events / perTransaction },
      (_, n) => n * perTransaction,
    ).values();
    const write = async (): Promise<void> => {
      for (const first of firsts)
        await send(
          Array.from({ length: perTransaction }, (_, n) => first + n),
          keys,
        );
    };
    await Promise.all(Array.from({ length: writers }, write));
    return { startedAt, endedAt: nowMs() };
  },

  async trickle(count: number, everyMs: number) {
    const sentAt: number[] = [];
    for (let n = 0; n < count; n++) {
      await sleep(everyMs);
      sentAt.push(await send([n], 0));
    }
    return sentAt;
  },

  /** Resolves when every stored event is in the log. */
  async logged() {
    while ((await sender.durable?.backlogs())?.some(({ service }) => !service)) await sleep(200);
  },

  /** Resolves to how long the figures took, and the backlog of all subscriptions together. */
  async measureBacklogs() {
    const startedAt = nowMs();
    const backlogs = await sender.durable!.backlogs();
    return {
      ms: nowMs() - startedAt,
      total: backlogs.reduce((sum, { backlog }) => sum + backlog, 0),
    };
  },
});

export type Player = typeof commands;
