import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { Logger } from '@nestjs/common';
import { ClientTCP, type ClientProxy } from '@nestjs/microservices';
import { ClientKino, create, type ClientKinoOptions, type KinoError } from 'nestjs-kino';
import { lastValueFrom } from 'rxjs';
import { Arrived, Relay, type Numbered } from '../messages.js';
import { count, Load, outcomeOf, type Outcomes } from './load.js';
import { obey } from '../../support/obey.js';

Logger.overrideLogger(false);

let options: ClientKinoOptions;
let kino: ClientKino;
/** The client for what Nest's TCP transport can do too. */
let proxy: Pick<ClientProxy, 'send' | 'emit'>;
let load: Load;
let sent = 0;

const ask = (pattern: string, data: unknown) => lastValueFrom(proxy.send(pattern, data));
const times = <T>(length: number, make: (index: number) => T): T[] =>
  Array.from({ length }, (_, index) => make(index));

async function flood(from: typeof proxy, events: number, bytes: number): Promise<void> {
  const text = 'x'.repeat(bytes);
  for (let index = 0; index < events; index++, sent++) {
    await lastValueFrom(from.emit('event', { index, text }), { defaultValue: undefined });
  }
}

function relay(index: number, [to, ...path]: string, isAwaited: boolean) {
  return [create(Relay, { index, path, isAwaited }), { to }] as const;
}

async function download(values: number, bytes: number, pauseMs: number) {
  let [received, outOfOrder] = [0, 0];
  for await (const { index, text } of kino.stream<Numbered>('download', { count: values, bytes })) {
    if (index !== received++ || text.length !== bytes) outOfOrder++;
    if (pauseMs > 0) await sleep(pauseMs);
  }
  return { received, outOfOrder };
}

/** When a node is killed with both steps in hand, nobody sees it, and the deadline ends the flow. */
async function twoStepFlow(index: number): Promise<void> {
  const message = create(Relay, { index, path: ['service'], isAwaited: true });
  try {
    await kino.request(message, { expect: Arrived, timeoutMs: 2_000 });
  } catch (error) {
    throw (error as KinoError).code === 'TIMEOUT' ? new Error('flowTimeouts') : error;
  }
}

/** One of each kind of traffic in turn, a cancelled call and a stream that is left among them. */
const MIXTURE: ((index: number) => Promise<unknown>)[] = [
  (index) => ask('idempotent call', index),
  () => flood(kino, 1, 1_000),
  twoStepFlow,
  () => download(20, 1_000, 0),
  async () => {
    for await (const _ of kino.stream('download', { count: 1_000, bytes: 100 })) break;
  },
  async (index) =>
    kino
      .send('call', index)
      .subscribe({ error() {} })
      .unsubscribe(),
];

export const commands = obey({
  async start(given: ClientKinoOptions) {
    proxy = kino = new ClientKino((options = given));
    await kino.connect();
    // An event completes once the directory has, which keeps that wait out of the figures.
    await lastValueFrom(kino.emit('started', {}), { defaultValue: undefined });
  },

  async startOnTcp(port: number) {
    const tcp = (proxy = new ClientTCP({ host: '127.0.0.1', port }));
    await tcp.connect();
  },

  /** Resolves when it has had an answer from that node. */
  meet: async (node: string) => void (await lastValueFrom(kino.with({ node }).send('ping', {}))),

  stats: () => kino.stats(),

  /** One-way messages that the commands below have been allowed to send. */
  sent: () => sent,

  flood: (events: number, bytes: number) => flood(proxy, events, bytes),

  /** Each sender is a node of its own. */
  async floodFromMany(senders: number, events: number, bytes: number) {
    await Promise.all(times(senders, () => flood(new ClientKino(options), events, bytes)));
  },

  /** Each letter of `path` is a service. */
  async feedFlows(flows: number, path: string) {
    for (; sent < flows; sent++) await kino.sendOneWay(...relay(sent, path, false));
  },

  async runFlows(flows: number, paths: string[]) {
    const outcomes = times(flows, (index) => {
      const [message, target] = relay(index, paths[index % paths.length]!, true);
      return outcomeOf(kino.request(message, { ...target, expect: Arrived }));
    });
    return (await Promise.all(outcomes)).reduce<Outcomes>(count, {});
  },

  /** Makes that many calls at once. */
  async call(pattern: string, data: unknown, calls = 1) {
    const outcomes = times(calls, () => outcomeOf(ask(pattern, data)));
    return (await Promise.all(outcomes)).reduce<Outcomes>(count, {});
  },

  download,

  /** Without `data`, each call sends its number. */
  startLoad(inFlight: number, pattern: string, data?: unknown) {
    load = new Load(inFlight, (index) => ask(pattern, data ?? index));
  },

  /** One call at a time, with a pause, to see how long an answer takes. */
  startProbe() {
    load = new Load(1, () => ask('ping', {}), 10);
  },

  startMixedLoad(inFlight: number) {
    load = new Load(inFlight, (index) => MIXTURE[index % MIXTURE.length]!(index), 10);
  },

  stopLoad: () => load.stop(),

  /** A client that joins, makes a call and leaves. */
  async visit() {
    const visitor = new ClientKino(options);
    await outcomeOf(lastValueFrom(visitor.send('ping', {})));
    await visitor.close();
  },
});
