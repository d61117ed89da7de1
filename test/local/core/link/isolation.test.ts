import { expect, it } from 'vitest';
import { answers, hears, onNetworks, recorded, Stall } from '../../../support/scripted.js';
import { ask, KiB, range, roundTrip, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

const ONE = { threshold: { messages: 1 } };

onNetworks('a blocked channel', (cluster) => {
  /** The channel of `work` from `sender` to `worker` is blocked, and 100 messages wait for it. */
  async function blocked() {
    const work = new Stall();
    const worker = await cluster.serve('worker', [answers('work', work.script, ONE)]);
    const sender = await cluster.serve('sender');
    const first = new AbortController();
    ask(sender.client.with({ node: worker.id, signal: first.signal }), 'work', 'first');
    for (const n of range(100)) ask(sender.client.with({ node: worker.id }), 'work', n);
    await work.run(1);
    return { work, worker, sender, first };
  }

  it('does not hold up another route', async () => {
    const { sender } = await blocked();
    expect(await ask(sender.client.with({ to: 'worker' }), 'ping')).toBe('pong');
  });

  it('does not hold up another receiver of the route', async () => {
    const { sender } = await blocked();
    const other = await cluster.serve('worker', [answers('work', () => 'other')]);
    expect(await ask(sender.client.with({ node: other.id }), 'work')).toBe('other');
    expect(await ask(sender.client, 'work')).toBe('other');
  });

  it('does not hold up another sender', async () => {
    const { work } = await blocked();
    const reply = ask(await cluster.client(), 'work', 'other');
    (await work.run(2)).finish();
    expect(await reply).toBe('done');
    expect(work.started).toEqual(['first', 'other']);
  });

  it('does not hold up replies that go the same way', async () => {
    const { worker } = await blocked();
    expect(await ask(worker.client.with({ to: 'sender' }), 'ping')).toBe('pong');
  });

  it('does not hold up a cancellation', async () => {
    const { work, first } = await blocked();
    const { signal } = work.runs[0]!.context;
    first.abort();
    await until(() => signal.aborted);
    expect(signal.reason.code).toBe('CANCELLED');
  });

  it("does not hold up another subscriber's copies", async () => {
    const [slow, quick] = [new Stall(), new Stall()];
    quick.open();
    await cluster.serve('slow', [hears('news', slow.script, ONE)]);
    await cluster.serve('quick', [hears('news', quick.script, ONE)]);
    const client = await cluster.client();
    for (const n of range(20)) client.emit('news', n);
    await quick.run(20);
    expect(quick.started).toEqual(range(20));
    expect(slow.started).toEqual([0]);
  });

  it('is reported when it blocks, and when it resumes', async () => {
    const work = new Stall();
    const worker = await cluster.serve('worker', [answers('work', work.script, ONE)]);
    const client = await cluster.client();
    const blocks = recorded(client, 'channelBlocked');
    const resumptions = recorded(client, 'channelResumed');
    for (const n of range(10)) ask(client, 'work', n);
    await roundTrip(client, worker);
    expect(blocks).toEqual([{ node: worker.id, route: 'work' }]);
    expect(resumptions).toEqual([]);

    work.open();
    await until(() => resumptions.length > 0);
    expect(resumptions).toEqual(blocks);
    expect(client.stats().counters.blocks).toBe(1);
  });
});

onNetworks('a full outbox', (cluster) => {
  const chunk = 'x'.repeat(10 * KiB);

  /** Sends `work` three times what the outbox takes, and resolves to how each call ends. */
  async function overfilled() {
    const work = new Stall();
    await cluster.serve('worker', [
      answers('work', work.script, ONE),
      answers('length', (text) => text.length),
    ]);
    const client = await cluster.client({ maxOutboxBytes: 105 * KiB });
    const calls = range(30).map(() => ask(client, 'work', chunk).catch((error) => error));
    return { work, client, calls };
  }

  it('refuses new messages for the destination that holds the most, and keeps the old', async () => {
    const { work, client, calls } = await overfilled();
    expect(await calls[29]).toMatchObject({
      code: 'OVERLOADED',
      route: 'work',
      mayHaveRun: false,
      message: expect.stringContaining(`maxOutboxBytes is ${105 * KiB}`),
    });
    expect(client.stats().outbox.bytes).toBeLessThanOrEqual(105 * KiB);

    work.open();
    const outcomes = (await Promise.all(calls)).map((outcome) => outcome.code ?? outcome);
    expect(outcomes).toEqual(range(30).map((n) => (n < 9 ? 'done' : 'OVERLOADED')));
    expect(client.stats().counters.overloaded).toBe(21);
  });

  it('still takes messages for other destinations', async () => {
    const { client } = await overfilled();
    expect(await ask(client, 'length', chunk)).toBe(10 * KiB);
  });

  it('takes messages again once it has emptied', async () => {
    const { work, client, calls } = await overfilled();
    work.open();
    await Promise.all(calls);
    expect(await ask(client, 'work', chunk)).toBe('done');
  });

  it('makes a refused event a dead letter as well as an error', async () => {
    const news = new Stall();
    await cluster.serve('reader', [hears('news', news.script, ONE)]);
    const client = await cluster.client({ maxOutboxBytes: 25 * KiB });
    const deadLetters = recorded(client, 'deadLetter');
    await tell(client, 'news', { n: 0, chunk });
    client.emit('news', { n: 1, chunk });

    const error = await failureOf(tell(client, 'news', { n: 2, chunk }));
    expect(error.code).toBe('OVERLOADED');
    expect(deadLetters).toMatchObject([
      { route: 'news', message: { n: 2 }, error: { code: 'OVERLOADED' } },
    ]);
  });

  it('slows a producer that awaits, and never refuses it', async () => {
    const news = new Stall();
    const reader = await cluster.serve('reader', [hears('news', news.script)]);
    const client = await cluster.client({ maxOutboxBytes: 105 * KiB });
    const producing = (async () => {
      for (const n of range(100)) await tell(client, 'news', { n, chunk });
    })();
    await until(() => client.stats().outbox.waiting === 1);
    await roundTrip(client, reader);
    news.open();
    await producing;
    await news.run(100);
    expect(news.started.map(({ n }) => n)).toEqual(range(100));
  });
});
