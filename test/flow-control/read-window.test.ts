import { expect, it } from 'vitest';
import { MemoryNetwork } from 'nestjs-kino/testing';
import { simpleHandler } from '../../lib/actors/handler.js';
import { KinoNode } from '../../lib/node/kino-node.js';
import { settingsOf } from '../../lib/node/options.js';
import { RendezvousServer } from '../../lib/rendezvous/rendezvous-server.js';
import { Dice } from '../simulation/dice.js';
import { Machine } from '../simulation/machine.js';
import { VirtualTime } from '../simulation/virtual-time.js';
import { range } from '../support/traffic.js';

const MiB = 1024 * 1024;
const EVENT = { route: 'news', value: 'x'.repeat(10_000), options: {} };

/** Senders and one listener in virtual time, where a rate does not depend on this machine. */
async function startNetwork({ latencyMs = 0.1, senders = 1, maxInboxBytes = 256 * MiB }) {
  const time = new VirtualTime();
  const memory = new MemoryNetwork({ clock: time, latencyMs: () => latencyMs });
  const dice = new Dice(1);
  const rendezvous = '127.0.0.1:7400';
  const { network, runtime } = new Machine(time, memory, dice);
  await time.settle(new RendezvousServer({ listen: rendezvous, network }, runtime).start());
  const [listener, ...producers] = range(senders + 1).map((index) => {
    const machine = new Machine(time, memory, dice);
    const options = { rendezvous, service: `s${index}`, network: machine.network, maxInboxBytes };
    return { machine, node: new KinoNode(settingsOf(options), machine.runtime) };
  });
  const state = { handled: 0, isStalled: false };
  const run = (job: any) => void (state.isStalled || (state.handled++, job.complete()));
  listener!.node.addHandlers([simpleHandler({ route: 'news', kind: 'event', options: {} }, run)]);
  await time.settle(Promise.all([listener!, ...producers].map(({ node }) => node.announce())));
  await time.run(2_000);
  const emit = ({ node }: { node: KinoNode }, count: number) =>
    range(count).forEach(() => void node.oneWay.send(EVENT, 'emit'));
  return { time, listener: listener!.node, producers, state, emit };
}

it('keeps up with a sender that emits 3 MB in each long turn of its event loop', async () => {
  const { time, producers, state, emit } = await startNetwork({});
  for (const _ of range(40)) {
    emit(producers[0]!, 300);
    await time.run(0.05);
    producers[0]!.machine.stall(200);
    await time.run(200);
  }
  // A fixed window of 512 KiB would have let 52 through in each turn.
  expect(state.handled).toBeGreaterThan(11_000);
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
