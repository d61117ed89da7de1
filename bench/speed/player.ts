// One process of a contender: a server, the client, or kino's rendezvous.
import 'reflect-metadata';
import { setTimeout as delay } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { NestFactory } from '@nestjs/core';
import { RendezvousModule } from 'nestjs-kino';
import { obey } from '../support/obey.js';
import { bareZeromq } from './contenders/bare-zeromq.js';
import {
  HOST,
  QUIET,
  type Caller,
  type Payload,
  type Query,
  type Venue,
} from './contenders/contender.js';
import {
  amongWildcards,
  bridged,
  crowd,
  patterns,
  SECRET,
  traced,
  typed,
} from './contenders/kino.js';
import { moleculer } from './contenders/moleculer.js';
import { grpc, nats, redis, tcp, tcpCrowd, tls } from './contenders/nest.js';
import { payloadsOf, type PayloadSpec } from './payloads.js';
import { resolvePeers } from './peers.js';

const CONTENDERS = {
  patterns: patterns(),
  secretPatterns: patterns(SECRET),
  typed: typed(),
  secretTyped: typed(SECRET),
  amongWildcards,
  traced,
  bridged,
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
  readonly payload: PayloadSpec;
  /** Starts calls at this rate, in place of one after another. */
  readonly perSecond?: number;
}

const FETCHES = new Set<keyof Caller>(['fetch', 'observe', 'iterate']);
const MAX_SAMPLES = 2 ** 20;

let caller: Caller;
let lastN = 1_000_000;
const events = { handled: 0, malformed: 0 };
const samples = new Float64Array(MAX_SAMPLES);

/** A `Date` comes back as text from some transports, and as itself from others. */
const asJson = (value: unknown): unknown => JSON.parse(JSON.stringify(value));

/** Makes call after call. Each reply's number and length are checked, and with `isStrict` all of it. */
function callsOf({ call, payload: spec }: Load, seed: number) {
  const payloads = payloadsOf(spec, seed) as { length: number }[];
  const send = caller[call] as (sent: Payload | Query) => Promise<Payload>;
  const isFetch = FETCHES.has(call);
  return {
    send: (n: number) =>
      send(isFetch ? { n, spec, seed } : { n, data: payloads[n % payloads.length] }),
    check(n: number, reply: Payload, isStrict = false): void {
      if (call === 'emit') return;
      const data = payloads[n % payloads.length]!;
      const isRight = reply.n === n && (reply.data as typeof data).length === data.length;
      if (!isRight || (isStrict && !isDeepStrictEqual(asJson(reply.data), asJson(data))))
        throw new Error(`a wrong reply to ${n}`);
    },
  };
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
    return CONTENDERS[name].serve(venue, index, ({ n, data }) => {
      events.handled++;
      if (typeof n !== 'number' || !(data as { length?: number }).length) events.malformed++;
    });
  },

  /** With `isCold` it makes no call. */
  async connect(name: ContenderName, venue: Venue, isCold: boolean) {
    if (name === 'nats' || name === 'redis' || name === 'grpc') resolvePeers();
    const start = performance.now();
    caller = await CONTENDERS[name].connect(venue);
    const connected = performance.now();
    if (!isCold) await caller.echo({ n: 0, data: 'first' });
    return { connectMs: connected - start, firstCallMs: performance.now() - connected };
  },

  /** Compares whole replies, which takes longer than the calls do. So it is not timed. */
  async verify(load: Load, seed: number) {
    const { send, check } = callsOf(load, seed);
    if (load.call !== 'emit') for (let n = 0; n < 8; n++) check(n, await send(n), true);
  },

  /** Keeps `inFlight` calls going for `durationMs`. */
  async load(load: Load, seed: number, durationMs: number) {
    const { inFlight, perSecond } = load;
    const { send, check } = callsOf(load, seed);
    const end = performance.now() + durationMs;
    let calls = 0;
    const keepOneGoing = async (): Promise<void> => {
      for (let now = performance.now(); now < end;) {
        const n = ++lastN;
        check(n, await send(n));
        samples[calls++ % MAX_SAMPLES] = -now + (now = performance.now());
      }
    };
    const callOnce = async (): Promise<void> => {
      const [n, start] = [++lastN, performance.now()];
      check(n, await send(n));
      samples[calls++ % MAX_SAMPLES] = performance.now() - start;
    };
    if (perSecond) await atRate(perSecond, durationMs, callOnce);
    else await Promise.all(Array.from({ length: inFlight }, keepOneGoing));
    return calls;
  },

  /** V8 learns from a process's first calls how long objects live, and a burst misleads it. */
  async burst(calls: number) {
    for (let round = 0; round < 10; round++) {
      await Promise.all(Array.from({ length: calls }, (_, n) => caller.echo({ n, data: 'x' })));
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
