// One process of a contender: a server, the client, or kino's rendezvous.
import 'reflect-metadata';
import { setTimeout as delay } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { RendezvousModule } from 'nestjs-kino';
import { obey } from '../support/obey.js';
import { bareZeromq } from './contenders/bare-zeromq.js';
import { HOST, QUIET, type Caller, type Payload, type Venue } from './contenders/contender.js';
import { amongWildcards, crowd, patterns, SECRET, typed } from './contenders/kino.js';
import { moleculer } from './contenders/moleculer.js';
import { grpc, nats, redis, tcp, tcpCrowd, tls } from './contenders/nest.js';
import { resolvePeers } from './peers.js';

const CONTENDERS = {
  patterns: patterns(),
  secretPatterns: patterns(SECRET),
  typed: typed(),
  secretTyped: typed(SECRET),
  amongWildcards,
  crowd,
  tcp,
  tls,
  tcpCrowd,
  nats,
  redis,
  grpc,
  moleculer,
  bareZeromq,
};

export type ContenderName = keyof typeof CONTENDERS;

export interface Load {
  readonly call: keyof Caller;
  readonly inFlight: number;
  readonly bytes: number;
  readonly asBuffer?: boolean;
  /** Starts calls at this rate, in place of one after another. */
  readonly perSecond?: number;
}

/** What `{"n":1234567,"text":""}` takes of a payload. */
const FRAMING_BYTES = 23;
const MAX_SAMPLES = 2 ** 20;

let caller: Caller;
let lastN = 1_000_000;
const events = { handled: 0, malformed: 0 };
const samples = new Float64Array(MAX_SAMPLES);

function isSame(reply: Payload, n: number, text: string | Buffer): boolean {
  return (
    reply.n === n &&
    (typeof text === 'string' ? reply.text === text : text.equals(reply.text as Buffer))
  );
}

async function atRate(perSecond: number, durationMs: number, call: () => Promise<void>) {
  const calls: Promise<void>[] = [];
  for (const start = performance.now(); performance.now() - start < durationMs; await delay(1)) {
    const due = ((performance.now() - start) * perSecond) / 1_000;
    while (calls.length < due) calls.push(call());
  }
  await Promise.all(calls);
}

export const commands = obey({
  async rendezvous({ broker, access }: Venue, hasSecret: boolean) {
    const options = {
      listen: `${HOST}:${broker}`,
      secret: hasSecret ? SECRET : undefined,
      access: access?.path,
      credential: access?.credentials.rendezvous,
    };
    await NestFactory.createApplicationContext(RendezvousModule.forRoot(options), QUIET);
  },

  serve(name: ContenderName, venue: Venue, index: number) {
    if (name === 'nats' || name === 'redis' || name === 'grpc') resolvePeers();
    return CONTENDERS[name].serve(venue, index, ({ n, text }) => {
      events.handled++;
      if (typeof n !== 'number' || typeof text !== 'string') events.malformed++;
    });
  },

  async connect(name: ContenderName, venue: Venue) {
    if (name === 'nats' || name === 'redis' || name === 'grpc') resolvePeers();
    caller = await CONTENDERS[name].connect(venue);
  },

  /** Keeps `inFlight` calls going for `durationMs`, and checks every reply. */
  async load({ call, inFlight, bytes, asBuffer, perSecond }: Load, durationMs: number) {
    const letters = 'x'.repeat(bytes - FRAMING_BYTES);
    const text = asBuffer ? Buffer.from(letters) : letters;
    const send = caller[call]!;
    const end = performance.now() + durationMs;
    let calls = 0;
    const keepOneGoing = async (): Promise<void> => {
      for (let now = performance.now(); now < end;) {
        const n = ++lastN;
        const reply = await send({ n, text });
        if (call !== 'emit' && !isSame(reply as Payload, n, text))
          throw new Error(`a wrong reply to ${n}`);
        samples[calls++ % MAX_SAMPLES] = -now + (now = performance.now());
      }
    };
    const callOnce = async (): Promise<void> => {
      const [n, start] = [++lastN, performance.now()];
      if (!isSame((await send({ n, text })) as Payload, n, text))
        throw new Error(`a wrong reply to ${n}`);
      samples[calls++ % MAX_SAMPLES] = performance.now() - start;
    };
    if (perSecond) await atRate(perSecond, durationMs, callOnce);
    else await Promise.all(Array.from({ length: inFlight }, keepOneGoing));
    return calls;
  },

  /** V8 learns from a process's first calls how long objects live, and a burst misleads it. */
  async burst(calls: number) {
    for (let round = 0; round < 10; round++) {
      await Promise.all(Array.from({ length: calls }, (_, n) => caller.request({ n, text: 'x' })));
    }
  },

  /** Of the last load's calls. */
  latency(calls: number) {
    const sorted = samples.subarray(0, calls).toSorted();
    return { p50Ms: sorted[sorted.length >> 1]!, p99Ms: sorted[Math.floor(sorted.length * 0.99)]! };
  },

  /** Resolves when `count` more events have been handled, or none has for a second. */
  async handled(count: number) {
    for (let seen = -1, since = 0; events.handled < count; await delay(1)) {
      if (events.handled > seen) [seen, since] = [events.handled, performance.now()];
      else if (performance.now() > since + 1_000) break;
    }
    if (events.malformed > 0) throw new Error(`${events.malformed} malformed events`);
    const { handled } = events;
    events.handled = 0;
    return handled;
  },

  cpuMicros() {
    const { user, system } = process.cpuUsage();
    return user + system;
  },
});
