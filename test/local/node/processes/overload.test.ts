import { once } from 'node:events';
import { connect } from 'node:net';
import { create } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import type { CallerSettings } from '../../../fixtures/caller.js';
import { Arrived, Relay } from '../../../fixtures/messages.js';
import { startFixture } from '../../../support/processes.js';
import { ask, KiB, range, tell } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';
import { useWorkers } from './workers.js';

const MiB = 1024 * KiB;

describe('overload, between processes', () => {
  const cluster = useWorkers();

  it('handles a flood in order, 1,024 at a time, and answers on another route', async () => {
    const client = await cluster.client();
    const worker = await cluster.worker(client, { isStalled: true });
    const text = 'x'.repeat(KiB);
    const flooding = (async () => {
      for (const index of range(5_000)) await tell(client, 'event', { index, text });
    })();
    await until(async () => (await worker.inspect()).unfinished >= 1_024);
    expect(await ask(client, 'ping')).toBe(worker.id);

    await worker.resume();
    await flooding;
    await until(() => client.stats().channels.length === 0);
    expect(await worker.inspect()).toMatchObject({ started: range(5_000), peak: 1_024 });
  });

  it('gets every event of a gateway with 2,000 busy connections to an idle listener', async () => {
    const client = await cluster.client();
    const worker = await cluster.worker(client);
    // The outbox holds half of the events, so the link must keep moving during the load.
    const gateway = startFixture('gateway', { ...cluster.options, maxOutboxBytes: 30 * MiB });
    const port = await gateway.report('port');
    let left = 40_000;
    const browse = async () => {
      const socket = connect(port, '127.0.0.1');
      const next = () =>
        left-- > 0 ? socket.write('GET / HTTP/1.1\r\nHost: a\r\n\r\n') : socket.destroy();
      await once(socket.on('connect', next).on('data', next), 'close');
    };
    await Promise.all(range(2_000).map(browse));
    await expect
      .poll(async () => (await worker.inspect()).started.length, { timeout: 15_000 })
      .toBe(40_000);
  }, 90_000);

  it('stops 50 senders near the maxInboxBytes of a stalled receiver, and loses nothing', async () => {
    const client = await cluster.client();
    const worker = await cluster.worker(client, { isStalled: true, maxInboxBytes: 8 * MiB });
    const senders = await Promise.all(range(50).map(() => cluster.client()));
    const text = 'x'.repeat(16 * KiB);
    // One that connects early may get all of its own through before the inbox is full.
    const finished = new Set();
    const sending = senders.map(async (sender) => {
      for (const index of range(40)) await tell(sender, 'event', { index, text });
      finished.add(sender);
    });
    await until(() =>
      senders.every((each) => finished.has(each) || each.stats().outbox.waiting > 0),
    );
    await Promise.all(senders.map((sender) => ask(sender, 'ping')));

    // They offer 2,000, and 512 fill the inbox. The five or so that each had on their way still arrive.
    const { inbox } = await worker.inspect();
    expect(inbox.bytes).toBeGreaterThan(8 * MiB);
    expect(inbox.messages).toBeLessThanOrEqual(512 + 50 * 6);

    await worker.resume();
    await Promise.all(sending);
    await until(() => senders.every((sender) => sender.stats().channels.length === 0));
    expect((await worker.inspect()).started.length).toBe(2_000);
  });

  /** The services `a`, `b` and `c`, each with a threshold of 2. */
  async function relays(stalled?: string) {
    const client = await cluster.client();
    const start = (service: string) =>
      cluster.worker(client, {
        service,
        threshold: { messages: 2 },
        isStalled: service === stalled,
      });
    const [a, b, c] = await Promise.all([start('a'), start('b'), start('c')]);
    return { client, a, b, c };
  }

  it('holds back the source of a three-step flow whose last step stalls', async () => {
    const { client, a, b, c } = await relays('c');
    let sent = 0;
    const source = (async () => {
      for (; sent < 100; sent++) {
        await client.sendOneWay(create(Relay, { index: sent, path: ['b', 'c'] }), { to: 'a' });
      }
    })();
    const started = () =>
      Promise.all([a, b, c].map(async (step) => (await step.inspect()).started.length));
    await expect.poll(started, { timeout: 15_000 }).toEqual([6, 4, 2]);
    expect(sent).toBe(6);

    await c.resume();
    await source;
    await until(async () => (await c.inspect()).started.length >= 100);
    expect(await c.inspect()).toMatchObject({ started: range(100), peak: 2 });
  });

  it('finishes rings of flows with a threshold of 2', async () => {
    const { client } = await relays();
    const rings = ['abcabca', 'bcabcab', 'cabcabc', 'ababab', 'cbacba', 'aaaa'];
    const flows = range(120).map((index) => {
      const [to, ...path] = rings[index % rings.length]!;
      return client.request(create(Relay, { index, path }), { to, expect: Arrived });
    });
    expect((await Promise.all(flows)).map(({ index }) => index)).toEqual(range(120));
  });

  it('streams to a slow reader in order, never far ahead of it', async () => {
    const client = await cluster.client();
    const worker = await cluster.worker(client);
    const indexes: number[] = [];
    const stream = client.stream<{ index: number }>('download', { count: 300, bytes: 64 * KiB });
    for await (const { index } of stream) {
      indexes.push(index);
      // A stream's window of 1 MiB is 16 of these.
      if (index % 20 === 0)
        expect((await worker.inspect()).produced).toBeLessThanOrEqual(index + 17);
    }
    expect(indexes).toEqual(range(300));
  });

  it('holds only so much for a client that stops reading, and serves the others', async () => {
    const client = await cluster.client();
    const worker = await cluster.worker(client, { isStalled: true, maxOutboxBytes: 4 * MiB });
    const caller = startFixture<CallerSettings>('caller', {
      rendezvous: cluster.options.rendezvous,
      restartGraceMs: 0,
      pattern: 'large',
      data: 256 * KiB,
      count: 100,
    });
    await until(async () => (await worker.inspect()).unfinished === 100);
    caller.signal('SIGSTOP');
    await worker.resume();
    await until(async () => (await worker.inspect()).unfinished === 0);

    const { outbox, counters } = await worker.inspect();
    expect(outbox.bytes).toBeGreaterThan(3 * MiB);
    expect(outbox.bytes).toBeLessThan(4.1 * MiB);
    expect((await ask(client, 'large', 256 * KiB)).length).toBe(256 * KiB);

    caller.signal('SIGCONT');
    expect(await caller.report('outcomes')).toEqual(
      range(100).map((n) => (n < 100 - counters.overloaded ? 'replied' : 'OVERLOADED')),
    );
  });
});
