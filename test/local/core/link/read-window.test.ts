import { describe, expect, it } from 'vitest';
import { MemoryNetwork } from 'nestjs-kino/testing';
import { simpleHandler } from '../../../../lib/core/actors/handler.js';
import { KinoNode } from '../../../../lib/node/kino-node.js';
import { settingsOf } from '../../../../lib/node/options.js';
import { RendezvousServer } from '../../../../lib/core/rendezvous/rendezvous-server.js';
import { Dice } from '../../../simulation/dice.js';
import { Machine } from '../../../simulation/machine.js';
import { VirtualTime } from '../../../simulation/virtual-time.js';
import { range } from '../../../support/traffic.js';

const MiB = 1024 * 1024;
const EVENT = { route: 'news', value: 'x'.repeat(10_000), options: {} };

/** Senders and one listener in virtual time, where a rate does not depend on this machine. */
async function startNetwork({
  latencyMs = 0.1,
  senders = 1,
  maxInboxBytes = 256 * MiB,
  options = {},
}) {
  const time = new VirtualTime();
  const memory = new MemoryNetwork({ clock: time, latencyMs: () => latencyMs });
  const dice = new Dice(1);
  const rendezvous = '127.0.0.1:7400';
  const { network, runtime } = new Machine(time, memory, dice);
  await time.settle(new RendezvousServer({ listen: rendezvous, network }, runtime).start());
  const [listener, ...producers] = range(senders + 1).map((index) => {
    const machine = new Machine(time, memory, dice);
    const settings = { rendezvous, service: `s${index}`, network: machine.network, maxInboxBytes };
    return { machine, node: new KinoNode(settingsOf(settings), machine.runtime) };
  });
  const state = { handled: 0, isStalled: false, takesMs: 0, started: [] as any[], peak: 0 };
  const run = (job: any) => {
    const complete = () => (state.handled++, job.complete());
    state.peak = Math.max(state.peak, state.started.push(job) - state.handled);
    if (state.takesMs) time.after(state.takesMs, complete);
    else if (!state.isStalled) complete();
  };
  listener!.node.addHandlers([simpleHandler({ route: 'news', kind: 'event', options }, run)]);
  await time.settle(Promise.all([listener!, ...producers].map(({ node }) => node.announce())));
  await time.run(2_000);
  const emit = ({ node }: { node: KinoNode }, count: number, event = EVENT) =>
    range(count).forEach(() => void node.core.oneWay.send(event, 'emit'));
  /** The first producer emits `count` events in each turn of its event loop, which takes 200 ms. */
  async function busyTurns(turns: number, count: number, event = EVENT) {
    for (const _ of range(turns)) {
      emit(producers[0]!, count, event);
      // The first turn is short. In it, the link opens and learns its peer's clock.
      await time.run(state.started.length === 0 ? 1 : 0.05);
      producers[0]!.machine.stall(200);
      await time.run(200);
    }
  }
  return { busyTurns, time, listener: listener!.node, producers, state, emit };
}

it('keeps up with a sender that emits 3 MB in each long turn of its event loop', async () => {
  const { busyTurns, state } = await startNetwork({});
  await busyTurns(40, 300);
  // A fixed window of 512 KiB would have let 52 through in each turn.
  expect(state.handled).toBeGreaterThan(11_000);
});

describe('a sender that emits several thresholds in each turn of its event loop', () => {
  const small = { ...EVENT, value: 'x'.repeat(200) };

  it.each([
    [1_024, 3_000, small],
    [419, 1_200, EVENT],
  ])(
    'gets all to a listener that keeps up, in order and %i at a time',
    async (most, count, event) => {
      const { busyTurns, state, producers } = await startNetwork({});
      state.takesMs = 10;
      await busyTurns(12, count, event);
      const { counters, outbox } = producers[0]!.node.stats();
      expect([counters.overloaded, outbox.waiting, state.peak]).toEqual([0, 0, most]);
      expect(state.started.map(({ envelope }) => envelope.serial - 1)).toEqual(range(12 * count));
    },
  );

  it('lets no event pass an earlier request, which cannot overdraw', async () => {
    const { busyTurns, state, producers, emit, time } = await startNetwork({});
    state.takesMs = 10;
    await busyTurns(4, 3_000, small);
    emit(producers[0]!, 1_100, small);
    void producers[0]!.node.messenger.ask(small, 'value');
    emit(producers[0]!, 10, small);
    await time.run(1_000);
    expect(state.started.map(({ envelope }) => envelope.serial - 1)).toEqual(range(13_111));
  });

  it('gets back what it has overdrawn when the listener shuts down', async () => {
    const { busyTurns, state, listener, producers, time } = await startNetwork({});
    await busyTurns(6, 2_500, small);
    await time.run(100);
    state.takesMs = 4_000;
    await busyTurns(1, 5_000, small);
    expect(listener.stats().inbox.messages).toBe(5_000);
    await time.settle(listener.close());
    await time.run(100);
    const { outbox, counters } = producers[0]!.node.stats();
    expect([state.handled, outbox.waiting]).toEqual([15_000 + 1_024, 5_000 - 1_024]);
    expect([counters.deadLetters, listener.stats().counters.deadLetters]).toEqual([0, 0]);
  });

  it('sends a slow listener no more than its threshold', async () => {
    const { busyTurns, state, listener } = await startNetwork({
      options: { threshold: { messages: 2 } },
    });
    state.takesMs = 1_100;
    await busyTurns(20, 10, small);
    expect(listener.stats().counters.received - state.handled).toBeLessThanOrEqual(2);
  });

  it('fills only part of the inbox of one that stalls, and holds up what is awaited', async () => {
    const maxInboxBytes = 32 * MiB;
    const { busyTurns, state, listener, producers, time } = await startNetwork({ maxInboxBytes });
    await busyTurns(6, 2_500, small);
    state.isStalled = true;
    await busyTurns(1, 1_500, small);
    let hasLeft = false;
    void producers[0]!.node.core.oneWay.send(small, 'emit').then(() => (hasLeft = true));
    await busyTurns(6, 2_500, small);
    const { messages, bytes } = listener.stats().inbox;
    expect([state.started.length - state.handled, hasLeft]).toEqual([1_024, false]);
    expect(messages).toBeGreaterThan(1_501);
    expect(bytes).toBeLessThan(maxInboxBytes / 4);

    state.isStalled = false;
    for (const job of state.started.slice(-1_024)) job.complete();
    await time.run(1_000);
    expect([state.started.length, hasLeft]).toEqual([31_501, true]);
  });
});

it('fills its channel in each round trip of 50 ms', async () => {
  const { time, producers, state, emit } = await startNetwork({ latencyMs: 25 });
  emit(producers[0]!, 10_000);
  await time.run(1_600);
  expect(state.handled).toBe(10_000);
});

it('bounds what is on its way from many fast senders when their receiver stalls', async () => {
  const maxInboxBytes = 16 * MiB;
  const { time, producers, listener, state, emit } = await startNetwork({
    senders: 20,
    maxInboxBytes,
    latencyMs: 5,
  });
  for (const producer of producers) emit(producer, 100);
  await time.run(1_000, () => state.handled === 2_000);
  state.isStalled = true;
  for (const producer of producers) emit(producer, 400);
  await time.run(1_000);
  const { messages } = listener.stats().inbox;
  // A quarter of the inbox is shared out, beside 64 KiB and one message for each sender.
  expect(messages * 10_000).toBeLessThan(1.25 * maxInboxBytes + 20 * (65_536 + 10_000));
  expect(messages).toBeGreaterThan(500);
});
