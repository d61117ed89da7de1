import { threadId } from 'node:worker_threads';
import { ClientKino, create } from 'nestjs-kino';
import { firstValueFrom, of } from 'rxjs';
import { afterAll, afterEach, beforeAll, describe, expect, it } from 'vitest';
import { Chore, Draft, Fork, Print, Printed, Review } from '../../../fixtures/workers/messages.js';
import { startApp, startRendezvous, type App } from '../../../support/cluster.js';
import { outcomeOf } from '../../../support/replies.js';
import { answers, handles, hears, recorded, Stall } from '../../../support/scripted.js';
import { ask, range, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { press, shareCell, threadsOf } from './press.js';

// Threads are slow to start, so these tests share a press with two, and an editor beside it.
const cell = shareCell();
const seen = press(2, [answers('main', () => threadId)]);
const heardByEditor: unknown[] = [];
let rendezvous: Awaited<ReturnType<typeof startRendezvous>>;
let app: App;
let editor: App;
let threads: number[];

function review({ path }: Review) {
  heardByEditor.push(path);
  return path[0] === 'dead end' ? undefined : create(Print, { path: [...path, 'review'] });
}

beforeAll(async () => {
  rendezvous = await startRendezvous();
  const options = { rendezvous: rendezvous.address, gracePeriodMs: 1_000, routeTimeoutMs: 1_000 };
  editor = await startApp({
    options: { ...options, service: 'editor' },
    controllers: [
      handles(Review, review),
      answers('editor.sender', (_, { sender }) => sender),
      answers('editor.letters', () => of('a', 'b', 'c')),
      hears('editor.note', (note) => void heardByEditor.push(note)),
    ],
  });
  app = await startApp({ ...seen.spec, options: { ...options, service: 'press' } });
  await editor.client.waitForRoutes(['thread']);
  threads = await threadsOf(app.client);
});

afterEach(() => {
  seen.gate.open();
  seen.gate = new Stall();
  for (const list of [seen.reports, heardByEditor, app.deadLetters]) list.length = 0;
});

afterAll(async () => {
  for (const member of [editor, app, rendezvous]) await member?.close();
});

const reported = () => seen.reports.map(({ what }) => what);
const reporters = () => seen.reports.map(({ thread }) => thread).toSorted((a, b) => a - b);
const atGate = () => seen.gate.started.map(({ what }) => what);

describe.each(['its own process', 'another node'])('threads, called from %s', (from) => {
  const caller = () => (from === 'another node' ? editor : app);
  let client: ClientKino;
  beforeAll(() => void (client = caller().client));

  it('share the requests, off the main thread', async () => {
    expect(await threadsOf(client)).toEqual(threads);
    expect(threads).toHaveLength(2);
    expect(threads).not.toContain(threadId);
  });

  it('see the real sender and its metadata', async () => {
    expect(await ask(client.with({ metadata: { tenant: 'acme' } }), 'context')).toEqual({
      sender: { id: caller().id, service: from === 'another node' ? 'editor' : 'press' },
      metadata: { tenant: 'acme' },
      route: 'context',
    });
  });

  it('run guards and pipes', async () => {
    expect(await ask(client.with({ metadata: { role: 'admin' } }), 'double', '21')).toBe(42);
    expect(await failureOf(ask(client, 'double', '21'))).toMatchObject({
      message: 'Forbidden resource',
    });
  });

  it("give the caller a handler's error as it was thrown", async () => {
    expect(await failureOf(ask(client, 'refuse'))).toEqual({ reason: 'out of paper' });
  });

  it('serve partitions', async () => {
    expect(await ask(client.with({ partition: 'eu' }), 'thread')).toBe('eu');
  });

  it('take part in a flow that leaves them and comes back', async () => {
    const printed = await client.request(create(Draft, { path: [] }), { expect: Printed });
    expect(printed).toStrictEqual(
      create(Printed, { path: ['draft', 'review', 'print'], at: new Date(0) }),
    );
  });

  it('fail a forked flow whose branches all end', async () => {
    const error = await failureOf(client.request(new Fork(), { expect: Printed }));
    expect(error.code).toBe('FLOW_ENDED');
    expect(heardByEditor).toEqual([['dead end'], ['dead end']]);
  });

  it('stream far more values than one window holds, in order', async () => {
    expect(await outcomeOf(client.send('count', 3_000))).toEqual({ values: range(3_000) });
  });

  it("deliver a stream's values and then its error", async () => {
    expect(await outcomeOf(client.send('count.badly', {}))).toMatchObject({
      values: [0, 1],
      error: { message: 'lost count' },
    });
  });

  it('stop a stream when its reader unsubscribes', async () => {
    await firstValueFrom(client.send('endless', {}));
    await expect.poll(reported).toEqual(['stopped']);
  });

  it('see their signal abort when the caller cancels', async () => {
    const abort = new AbortController();
    const call = ask(client.with({ signal: abort.signal }), 'until.aborted');
    await until(() => reported().includes('started'));
    abort.abort();
    expect((await failureOf(call)).code).toBe('CANCELLED');
    await expect.poll(reported).toEqual(['started', 'CANCELLED']);
  });

  it('get an event on one thread', async () => {
    await tell(client, 'news', 'once');
    await until(() => seen.reports.length);
    await threadsOf(client);
    expect(reported()).toEqual(['once']);
  });

  it.each([
    ['a broadcast', () => client.broadcast('news', 'all')],
    ['an event for every replica', () => client.emit('invalidate', 'all')],
  ])('get %s on each thread', async (_, send) => {
    send();
    await until(() => seen.reports.length >= 2);
    await threadsOf(client);
    expect(reporters()).toEqual(threads);
  });

  it('hear wildcards', async () => {
    await tell(client, 'orders.placed');
    await expect.poll(reported).toEqual(['orders.placed']);
  });

  it('keep a key on one thread', async () => {
    const threadOf = (key: number) => ask<number>(client.with({ key }), 'thread');
    const first = await Promise.all(range(40).map(threadOf));
    expect(new Set(first)).toEqual(new Set(threads));
    for (const key of range(40)) expect(await threadOf(key)).toBe(first[key]);
  });

  it('run one key in order, and another beside it', async () => {
    const calls = ['a1', 'a2', 'b1'].map((id) => ask(client.with({ key: id[0] }), 'hold', id));
    await seen.gate.run(2);
    await threadsOf(client);
    expect(atGate().toSorted()).toEqual(['a1', 'b1']);
    seen.gate.open();
    await Promise.all(calls);
    expect(atGate()[2]).toBe('a2');
  });

  it('keep a key over all routes', async () => {
    const keyed = client.with({ key: 'a' });
    const calls = [ask(keyed, 'hold', 1), keyed.request(create(Chore, { id: 2 }))];
    await seen.gate.run(1);
    await threadsOf(client);
    expect(atGate()).toEqual([1]);
    seen.gate.open();
    await Promise.all(calls);
  });

  it('have a mailbox each', async () => {
    const calls = range(6).map((id) => ask(client, 'mailbox', id));
    await seen.gate.run(2);
    await threadsOf(client);
    expect(seen.gate.started.map(({ thread }) => thread).toSorted()).toEqual(threads);
    seen.gate.open();
    await Promise.all(calls);
  });

  it("hold a sender back at the route's threshold", async () => {
    const blocks = recorded(client, 'channelBlocked');
    const calls = range(5).map((id) => ask(client, 'hold.two', id));
    await seen.gate.run(2);
    await threadsOf(client);
    expect(atGate().toSorted()).toEqual([0, 1]);
    expect(blocks).toEqual([{ node: app.id, route: 'hold.two' }]);
    seen.gate.open();
    await Promise.all(calls);
  });

  it('give a receipt only when the handler has finished', async () => {
    let hasReceipt = false;
    const sending = client.sendOneWay(create(Chore, { id: 1 }), { receipt: true });
    void sending.then(() => (hasReceipt = true));
    const run = await seen.gate.run(1);
    await threadsOf(client);
    expect(hasReceipt).toBe(false);
    run.finish();
    await sending;
  });

  it('refuse a receipt when the handler fails, naming the node that callers know', async () => {
    seen.gate.open();
    const sending = client.sendOneWay(create(Chore, { id: -1 }), { receipt: true });
    expect(await failureOf(sending)).toMatchObject({
      code: 'HANDLER_FAILED',
      route: 'chore@1',
      node: app.id,
      details: { message: 'no such chore' },
    });
  });
});

describe('a thread', () => {
  const viaThread = (pattern: string, data: unknown = {}) =>
    outcomeOf(app.client.send('send', { pattern, data }));

  it('is hidden behind the node of its process', () => {
    const nodes = editor.client.nodes();
    expect(nodes.map(({ id }) => id).toSorted()).toEqual([editor.id, app.id]);
    const { routes } = nodes.find(({ id }) => id === app.id)!;
    expect(routes).toEqual(expect.arrayContaining(['thread', 'draft@1', 'main']));
    expect(routes).not.toContain('private');
  });

  it('has providers of its own', async () => {
    const counts = await Promise.all(range(10).map(() => ask(app.client, 'tally')));
    const firsts = counts.filter(({ count }) => count === 1).map(({ thread }) => thread);
    expect(firsts.toSorted()).toEqual(threads);
  });

  it('never loads zeromq, though its process uses it', async () => {
    const packages = await ask(app.client, 'packages');
    expect(packages).toContain('reflect-metadata');
    expect(packages).not.toContain('zeromq');
  });

  it('leaves the main thread answering while it is blocked', async () => {
    const blocked = ask(editor.client, 'block');
    await until(() => Atomics.load(cell, 0) === 1);
    const answer = await ask(editor.client, 'main').finally(() => {
      Atomics.store(cell, 0, 0);
      Atomics.notify(cell, 0);
    });
    expect(answer).toBe(threadId);
    expect(threads).toContain(await blocked);
  });

  it('sends to the main thread, and to the local handlers of threads', async () => {
    expect(await viaThread('main')).toEqual({ values: [threadId] });
    expect(await viaThread('private')).toEqual({ values: ['for this process'] });
  });

  it('sends to other nodes under the name of its process', async () => {
    expect(await viaThread('editor.sender')).toEqual({
      values: [{ id: app.id, service: 'press' }],
    });
  });

  it("reads another node's stream", async () => {
    expect(await viaThread('editor.letters')).toEqual({ values: ['a', 'b', 'c'] });
  });

  it('emits to other nodes', async () => {
    await ask(app.client, 'emit', { pattern: 'editor.note', data: 'proofs are in' });
    await expect.poll(() => heardByEditor).toEqual(['proofs are in']);
  });

  it('starts a flow, and gets its outcome', async () => {
    expect((await ask(app.client, 'start.flow')).path).toEqual(['thread', 'review', 'print']);
  });

  it('schedules messages', async () => {
    await ask(app.client, 'schedule', 1);
    await expect.poll(() => heardByEditor).toEqual([['timer']]);
  });

  it('observes events, announced only meanwhile', async () => {
    const isAnnounced = () => editor.client.nodes().some((n) => n.routes.includes('weather'));
    const thread = await ask(app.client, 'observe', 'weather');
    await until(isAnnounced);
    await tell(editor.client, 'weather', 'rain');
    await until(() => !isAnnounced());
    await expect.poll(() => seen.reports).toEqual([{ thread, what: 'rain' }]);
  });

  it.each([
    ['an event that it failed', 'HANDLER_FAILED', 'spoiled'],
    ['an event of its own that nobody hears', 'NO_ROUTE', 'unheard'],
  ])("reports %s as the app's dead letter", async (_, code, pattern) => {
    await ask(app.client, 'emit', { pattern, data: { id: 7 } });
    await until(() => app.deadLetters.length);
    await threadsOf(app.client);
    expect(app.deadLetters).toMatchObject([
      { error: { code, node: app.id }, route: pattern, message: { id: 7 } },
    ]);
  });

  it('leaves nothing unfinished behind', async () => {
    await expect
      .poll(() => app.server.stats())
      .toMatchObject({ pendingCalls: 0, inbox: { messages: 0, streams: 0 }, outbox: { bytes: 0 } });
  });
});
