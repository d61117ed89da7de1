import { fileURLToPath } from 'node:url';
import { Inject, Module } from '@nestjs/common';
import { ClientKino, create, KinoModule, type KinoOptions } from 'nestjs-kino';
import { describe, expect, it, onTestFinished } from 'vitest';
import { kinoOptions } from '../../../fixtures/workers/codec.module.js';
import { Chore, Review } from '../../../fixtures/workers/messages.js';
import { closeLater } from '../../../support/closing.js';
import { compile, startApp, type App } from '../../../support/cluster.js';
import { logs } from '../../../support/logs.js';
import { startFixture } from '../../../support/processes.js';
import { outcomeOf } from '../../../support/replies.js';
import { ask } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { press, shareCell, tellThreads, threadsOf, workerModule, workers } from './press.js';

async function startPress(threads: number, options: KinoOptions = {}) {
  const { spec, gate } = press(threads);
  const app = closeLater(await startApp({ ...spec, options }));
  onTestFinished(() => gate.open());
  return { ...app, gate };
}

function kill({ client }: App, thread: number, by: 'exit' | 'throw' = 'exit') {
  client.broadcast('die', { thread, by });
}

const restarts = () => logs.filter((line) => line.includes('Restarting it'));

describe('a thread that dies', () => {
  it('fails its requests, streams and one-way messages, and is replaced', async () => {
    const app = await startPress(1);
    const request = ask(app.client, 'hold');
    const stream = outcomeOf(app.client.send('endless', {}));
    await app.hub.sendOneWay(create(Chore, { id: 1 }));
    const { thread } = (await app.gate.run(2)).data;
    kill(app, thread);

    const lost = { code: 'PEER_LOST', node: app.id, mayHaveRun: true };
    expect(await failureOf(request)).toMatchObject({ ...lost, route: 'hold' });
    expect(await stream).toMatchObject({ values: [thread], error: lost });
    expect(await ask(app.client, 'thread')).toBeGreaterThan(thread);
    expect(app.deadLetters.filter(({ route }) => route === 'chore@1')).toMatchObject([
      { error: lost },
    ]);
    expect(restarts()).toEqual([expect.stringContaining('died: it exited with code 7')]);
  });

  it('has its timers reported as dead letters, but not those that have fired', async () => {
    const app = await startPress(1, { routeTimeoutMs: 0 });
    await ask(app.client, 'schedule', 0);
    await until(() => app.deadLetters.length === 1);
    await ask(app.client, 'schedule', 60_000);
    kill(app, await ask(app.client, 'thread'));
    const reviews = () => app.deadLetters.filter(({ route }) => route === 'review@1');
    await until(() => reviews().length === 2);
    expect(reviews().map(({ error }) => error.code)).toEqual(['NO_ROUTE', 'PEER_LOST']);
    expect(reviews()[1]!.message).toStrictEqual(create(Review, { path: ['timer'] }));
  });

  it("has an idempotent message delivered again, and spares the other's work", async () => {
    const app = await startPress(2);
    const repeated = ask(app.client, 'hold.idempotent');
    const { thread } = (await app.gate.run(1)).data;
    const spared = ask(app.client, 'hold');
    const other = (await app.gate.run(2)).data.thread;
    kill(app, thread, 'throw');

    expect((await app.gate.run(3)).data).toMatchObject({ thread: other, attempt: 2 });
    app.gate.open();
    expect(await Promise.all([repeated, spared])).toEqual([other, other]);
    await until(async () => (await threadsOf(app.client)).length === 2);
    expect(restarts()).toEqual([expect.stringContaining('a stray error')]);
  });

  it('stops offering its routes while its successor cannot start', async () => {
    const app = await startPress(1, { routeTimeoutMs: 25_000 });
    const isOffered = () => app.client.nodes()[0]!.routes.includes('thread');
    const thread = await ask(app.client, 'thread');
    tellThreads('isJammed', true);
    kill(app, thread);
    await until(() => !isOffered());
    tellThreads('isJammed', false);
    expect(await ask(app.client, 'thread')).toBeGreaterThan(thread);
  });

  it('is restarted with backoff until it starts, and then gets what it was running', async () => {
    const app = await startPress(1, { routeTimeoutMs: 25_000 });
    const repeated = ask(app.client, 'hold.idempotent');
    const { thread } = (await app.gate.run(1)).data;
    tellThreads('isJammed', true);
    kill(app, thread);
    await until(() => restarts().length === 2);
    tellThreads('isJammed', false);
    app.gate.open();

    expect(await repeated).toBeGreaterThan(thread);
    expect(restarts()[1]).toContain('could not start: the press is jammed');
    const [first, second] = restarts().map((line) => Number(/in (\d+) ms/.exec(line)![1]));
    expect(second).toBeGreaterThanOrEqual(first!);
  });
});

describe('an app with threads, at shutdown', () => {
  it("finishes their work, then runs their modules' hooks, which can still send", async () => {
    tellThreads('reportsShutdown', true);
    const app = await startPress(1);
    await ask(app.client, 'schedule', 3_600_000);
    const request = ask(app.client, 'hold', 'work');
    const { thread } = (await app.gate.run(1)).data;
    const closing = app.close();
    expect(await threadsOf(app.client)).toEqual([thread]);
    app.gate.open();
    await closing;

    expect(await request).toBe(thread);
    expect(app.gate.started.map(({ what }) => what)).toEqual(['work', 'destroyed']);
    expect(app.deadLetters).toMatchObject([{ error: { code: 'CLOSED' }, route: 'review@1' }]);
    expect(app.deadLetters[0]!.message).toStrictEqual(create(Review, { path: ['timer'] }));
    expect(restarts()).toEqual([]);
  });

  it('gives CLOSED to the callers of what outlasts the grace period', async () => {
    const app = await startPress(1, { gracePeriodMs: 50 });
    const request = ask(app.client, 'hold');
    await app.gate.run(1);
    await app.close();
    expect(await failureOf(request)).toMatchObject({ code: 'CLOSED', mayHaveRun: true });
  });

  it('stops their timers when it drains', async () => {
    const app = await startPress(1);
    await ask(app.client, 'schedule', 3_600_000);
    await app.client.drain();
    expect(await until(() => app.deadLetters[0])).toMatchObject({ route: 'review@1' });
  });

  it('reports a one-way message that outlasts the grace period once', async () => {
    const app = await startPress(1, { gracePeriodMs: 50 });
    await app.hub.sendOneWay(create(Chore, { id: 1 }));
    await app.gate.run(1);
    await app.close();
    expect(app.deadLetters.filter(({ route }) => route === 'chore@1')).toHaveLength(1);
  });

  it('ends a thread that never yields', async () => {
    const cell = shareCell();
    const app = await startPress(1, { gracePeriodMs: 0 });
    const request = ask(app.client, 'block');
    await until(() => Atomics.load(cell, 0) === 1);
    await app.close();
    expect((await failureOf(request)).code).toBe('CLOSED');
    // Nothing waits on the cell any more.
    expect(Atomics.notify(cell, 0)).toBe(0);
  });

  it('lets its process end by itself, quietly', async () => {
    const child = startFixture('workers/app', {});
    expect(await child.exited).toEqual({ code: 0, signal: null });
    expect([...child.stdout, ...child.stderr]).toEqual(['for this process']);
  });
});

describe('an app with threads, at start-up', () => {
  it('offers an actor that a thread assigns later', async () => {
    const { client, hub } = await startPress(1);
    await ask(client, 'assign');
    expect(await hub.request(create(Review, { path: [] }))).toBe('reviewed in a thread');
  });

  it('takes a custom codec from the file of the module', async () => {
    const imports = [workers('codec')];
    const { client } = closeLater(await startApp({ imports, options: kinoOptions }));
    expect(await ask(client, 'shout', 'extra')).toBe('EXTRA');
  });

  it('runs several modules, CommonJS too, and each can call the others', async () => {
    const module = fileURLToPath(new URL('common.module.cjs', workerModule('press')));
    const imports = [workers('press'), KinoModule.forWorkers({ module })];
    const { client } = closeLater(await startApp({ imports }));
    expect(await ask(client, 'relay', 'private')).toBe('for this process');
  });

  it("lets the app's other modules call the threads from their first and last hooks", async () => {
    const replies: unknown[] = [];
    @Module({})
    class Caller {
      constructor(@Inject(ClientKino) private readonly client: ClientKino) {}
      onModuleInit = async () => replies.push(await ask(this.client, 'private'));
      onApplicationShutdown = this.onModuleInit;
    }
    @Module({ imports: [Caller] })
    class Feature {}

    const options = { routeTimeoutMs: 0 };
    await (await startApp({ imports: [Feature, workers('press')], options })).close();
    expect(replies).toEqual(['for this process', 'for this process']);
  });

  it.each([
    ['missing', /missing\.module\.js could not start: Cannot find module/],
    ['two', /exports 2 Nest modules\. Make the one to run its default export/],
    ['unresolved', /can't resolve dependencies of the Requests/],
    ['own-root', /A module for forWorkers gets it without an import/],
  ])('fails, and says why, with the %s module', async (name, reason) => {
    await expect(startApp({ imports: [workers(name)] })).rejects.toThrow(reason);
  });

  it('says how to give a thread the codec that cannot be copied to it', async () => {
    await expect(startApp({ imports: [workers('press')], options: kinoOptions })).rejects.toThrow(
      'export const kinoOptions = { codec }',
    );
  });

  it('says that forWorkers needs forRoot', async () => {
    await expect(compile({ imports: [workers('press')] })).rejects.toThrow(
      'needs KinoModule.forRoot(...)',
    );
  });

  it.each([
    [{}, '"module"'],
    [{ module: './press.module.js' }, 'options.module"'],
    [{ module: workerModule('press').href, threads: 0 }, 'options.threads"'],
    [{ module: workerModule('press').href, thread: 2 }, '"thread"'],
  ])('names the bad option in %j', (options, name) => {
    expect(() => KinoModule.forWorkers(options as never)).toThrow(name);
  });
});
