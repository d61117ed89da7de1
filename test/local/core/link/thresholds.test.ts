import { expect, it } from 'vitest';
import { answers, hears, onNetworks, Stall } from '../../../support/scripted.js';
import { ask, KiB, range, roundTrip, tell } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

const ONE = { threshold: { messages: 1 } };

onNetworks('thresholds', (cluster) => {
  async function stalledWorker(handlerOptions = {}, nodeOptions = {}) {
    const work = new Stall((data) => data);
    const controllers = [answers('work', work.script, handlerOptions)];
    return { work, ...(await cluster.serve('worker', controllers, nodeOptions)) };
  }

  it('blocks a channel at 1,024 messages by default, and loses none', async () => {
    const worker = await stalledWorker();
    const client = await cluster.client();
    const replies = range(1_500).map((n) => ask(client, 'work', n));
    await worker.work.run(1_024);
    await roundTrip(client, worker);
    expect(worker.work.started).toEqual(range(1_024));

    worker.work.open();
    expect(await Promise.all(replies)).toEqual(range(1_500));
    expect(worker.work.peak).toBe(1_024);
  });

  it('blocks a channel at 4 MiB by default', async () => {
    const worker = await stalledWorker();
    const client = await cluster.client();
    for (const _ of range(6)) ask(client, 'work', 'x'.repeat(1_023 * KiB));
    await worker.work.run(4);
    await roundTrip(client, worker);
    expect(worker.work.runs.length).toBe(4);
  });

  it.each([
    ["the node's threshold", {}, 3],
    ["a route's lower threshold", { threshold: { messages: 2 } }, 2],
    ["a route's higher threshold", { threshold: { messages: 5 } }, 5],
    ["a route's bytes, where those come first", { threshold: { bytes: 2_500 } }, 2],
    ["the node's count, where a route sets only bytes", { threshold: { bytes: 9_000 } }, 3],
  ])('blocks at %s', async (_limit, handlerOptions, expected) => {
    const worker = await stalledWorker(handlerOptions, { threshold: { messages: 3 } });
    const client = await cluster.client();
    for (const _ of range(8)) ask(client, 'work', 'x'.repeat(1_000));
    await worker.work.run(expected);
    await roundTrip(client, worker);
    expect(worker.work.runs.length).toBe(expected);
  });

  it('passes messages over the byte threshold one at a time', async () => {
    const worker = await stalledWorker({ threshold: { bytes: 100 } });
    const client = await cluster.client();
    const large = 'x'.repeat(10 * KiB);
    const replies = range(3).map(() => ask(client, 'work', large));
    await roundTrip(client, worker);
    worker.work.open();
    expect(await Promise.all(replies)).toEqual([large, large, large]);
    expect(worker.work.peak).toBe(1);
  });

  it('resumes by one message for each that finishes', async () => {
    const worker = await stalledWorker({ threshold: { messages: 3 } });
    const client = await cluster.client();
    const replies = range(8).map((n) => ask(client, 'work', n));
    (await worker.work.run(2)).finish();
    await replies[1];
    await worker.work.run(4);
    await roundTrip(client, worker);
    expect(worker.work.started).toEqual([0, 1, 2, 3]);
  });

  it("resumes only once all have finished, with resume: 'drained'", async () => {
    const worker = await stalledWorker({ threshold: { messages: 3, resume: 'drained' } });
    const client = await cluster.client();
    const replies = range(8).map((n) => ask(client, 'work', n));
    for (const number of [1, 2]) (await worker.work.run(number)).finish();
    await replies[1];
    await roundTrip(client, worker);
    expect(worker.work.started).toEqual([0, 1, 2]);

    (await worker.work.run(3)).finish();
    await replies[2];
    await worker.work.run(6);
    await roundTrip(client, worker);
    expect(worker.work.started).toEqual([0, 1, 2, 3, 4, 5]);
  });

  it('chooses another replica while one is blocked', async () => {
    const stalled = await stalledWorker(ONE);
    const client = await cluster.client();
    ask(client, 'work', 'first');
    await stalled.work.run(1);
    await cluster.serve('worker', [answers('work', (n) => n, ONE)]);

    expect(await Promise.all(range(20).map((n) => ask(client, 'work', n)))).toEqual(range(20));
    expect(stalled.work.started).toEqual(['first']);
  });

  it('gives a waiting message to whichever replica frees up first', async () => {
    const [slow, quick] = [await stalledWorker(ONE), await stalledWorker(ONE)];
    const client = await cluster.client();
    for (const n of range(4)) ask(client, 'work', n);
    await slow.work.run(1);
    quick.work.open();
    await quick.work.run(3);
    expect(quick.work.started.slice(1)).toEqual([2, 3]);
    expect(slow.work.runs.length).toBe(1);
  });

  it('holds a node to the threshold on its own handlers, and then uses a replica', async () => {
    const two = { threshold: { messages: 2 } };
    const [self, other] = [await stalledWorker(two), await stalledWorker(two)];
    for (const n of range(6)) ask(self.client, 'work', n);
    await roundTrip(self.client, other);
    expect(self.work.started).toEqual([0, 1]);
    expect(other.work.started).toEqual([2, 3]);
  });

  it("slows a producer that awaits its events to its consumer's pace", async () => {
    const work = new Stall();
    const worker = await cluster.serve('worker', [
      hears('work', work.script, { threshold: { messages: 4 } }),
    ]);
    const client = await cluster.client();
    let sent = 0;
    const producing = (async () => {
      for (; sent < 200; sent++) await tell(client, 'work', sent);
    })();
    await work.run(4);
    await roundTrip(client, worker);
    expect(sent).toBe(4);

    work.open();
    await producing;
    await work.run(200);
    expect(work.started).toEqual(range(200));
    expect(work.peak).toBe(4);
  });

  it('shrinks every channel to one message past maxInboxBytes, until there is room', async () => {
    const [bulk, small] = [new Stall(), new Stall()];
    const controllers = [answers('bulk', bulk.script), answers('small', small.script)];
    const worker = await cluster.serve('worker', controllers, { maxInboxBytes: 50 * KiB });
    const [early, late] = [await cluster.client(), await cluster.client()];
    ask(early, 'bulk', 'x'.repeat(60 * KiB));
    await roundTrip(early, worker);
    await roundTrip(late, worker);

    for (const n of range(5)) ask(early, 'small', `early ${n}`);
    await roundTrip(early, worker);
    for (const n of range(5)) ask(late, 'small', `late ${n}`);
    await roundTrip(late, worker);
    expect(small.started).toEqual(['early 0', 'late 0']);

    bulk.open();
    await until(() => small.runs.length === 10);
  });

  it('shrinks the channels of a sender whose first message finds the inbox full', async () => {
    const worker = await stalledWorker({}, { maxInboxBytes: 50 * KiB });
    const [early, late] = [await cluster.client(), await cluster.client()];
    ask(early, 'work', 'x'.repeat(60 * KiB));
    await worker.work.run(1);

    for (const n of range(500)) ask(late, 'work', n);
    await roundTrip(late, worker);
    expect(worker.work.started.slice(1)).toEqual([0]);
  });
});
