import { RpcException } from '@nestjs/microservices';
import { expect, it } from 'vitest';
import { answers, hears, onNetworks, Stall } from '../../../support/scripted.js';
import { ask, range, roundTrip, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

const AT_REST = {
  pendingCalls: 0,
  inbox: { messages: 0, bytes: 0, streams: 0 },
  outbox: { bytes: 0, waiting: 0 },
  waiting: [],
  channels: [],
};

onNetworks('stats()', (cluster) => {
  it('starts with every queue empty and every counter at zero', async () => {
    const { server, id } = await cluster.serve('worker');
    expect(server.stats()).toMatchObject({
      node: id,
      ...AT_REST,
      links: [],
      counters: {
        sent: 0,
        received: 0,
        finished: 0,
        handlerFailures: 0,
        expired: 0,
        calls: 0,
        failedCalls: 0,
        lateReplies: 0,
        redelivered: 0,
        overloaded: 0,
        deadLetters: 0,
        blocks: 0,
        peersLost: 0,
      },
    });
  });

  it('gives the depth of every queue under pressure, and nothing once it is over', async () => {
    const work = new Stall();
    const worker = await cluster.serve('worker', [
      answers('work', work.script, { threshold: { messages: 2 } }),
    ]);
    const client = await cluster.client({ to: 'worker' });
    // As JSON, each is 1,000 bytes.
    const replies = range(5).map(() => ask(client, 'work', 'x'.repeat(997)));
    await roundTrip(client, worker);

    expect(client.stats()).toMatchObject({
      node: client.nodeId,
      pendingCalls: 5,
      outbox: { waiting: 3 },
      waiting: [{ route: 'work', service: 'worker', node: undefined, messages: 3 }],
      channels: [{ route: 'work', node: worker.id, messages: 2, bytes: 2_000, blocked: true }],
      links: [{ node: worker.id, state: 'open', unfinished: 2, unreadReplyBytes: 0 }],
    });
    expect(client.stats().outbox.bytes).toBeGreaterThanOrEqual(5_000);
    expect(worker.server.stats().inbox.messages).toBe(2);
    expect(worker.server.stats().inbox.bytes).toBeGreaterThanOrEqual(2_000);

    work.open();
    await Promise.all(replies);
    await expect.poll(() => client.stats()).toMatchObject(AT_REST);
    await expect.poll(() => worker.server.stats()).toMatchObject(AT_REST);
  });

  it('counts what was sent, received, finished and failed', async () => {
    const worker = await cluster.serve('worker', [
      answers('fail', () => Promise.reject(new RpcException('no'))),
      hears('news', () => {}),
    ]);
    const client = await cluster.client();
    const before = client.stats();
    await tell(client, 'news');
    await tell(client, 'unheard');
    await failureOf(ask(client, 'fail'));
    await ask(client, 'ping');

    const sender = { sent: 3, received: 0, calls: 2, failedCalls: 1, deadLetters: 1 };
    const receiver = { sent: 0, received: 3, finished: 3, handlerFailures: 1, calls: 0 };
    expect(client.stats().counters).toMatchObject(sender);
    expect(worker.server.stats().counters).toMatchObject(receiver);
    expect(worker.client.stats().counters).toMatchObject(receiver);
    expect(before.counters.sent).toBe(0);
  });

  it('counts a reply that comes after its caller has stopped waiting', async () => {
    const caller = new AbortController();
    await cluster.serve('worker', [answers('work', () => (caller.abort(), 'late'))]);
    const client = await cluster.client();
    await failureOf(ask(client.with({ signal: caller.signal }), 'work'));
    await until(() => client.stats().counters.lateReplies > 0);
    expect(client.stats()).toMatchObject({ pendingCalls: 0, counters: { lateReplies: 1 } });
  });
});
