import { once } from 'node:events';
import { KinoError, type KinoContext } from 'nestjs-kino';
import { NEVER } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { NETWORKS, useCluster } from '../../../support/cluster.js';
import { answering, hearing } from '../../../support/handlers.js';
import { outcomeOf } from '../../../support/replies.js';
import { ask } from '../../../support/traffic.js';
import { failureOf, latch, until } from '../../../support/waiting.js';

const named = (name: string, pattern = 'who') => ({
  controllers: [answering(pattern, () => name)],
});

async function askInTurn(times: number, call: () => Promise<unknown>) {
  const replies = [];
  while (replies.length < times) replies.push(await call());
  return replies;
}

describe.each(NETWORKS)('send over %s', (network) => {
  const cluster = useCluster(network, { newestFirst: true });

  it('prefers a handler in its own process', async () => {
    await cluster.app('math', named('remote'));
    const { client } = await cluster.app('math', named('local'));
    expect(await askInTurn(4, () => ask(client, 'who'))).toEqual(Array(4).fill('local'));
  });

  it('takes idle replicas in turn', async () => {
    const replicas = [];
    for (const name of 'abc') replicas.push(await cluster.app('math', named(name)));
    const client = await cluster.client();
    for (const { id } of replicas) await ask(client.with({ node: id }), 'who');

    const names = await askInTurn(9, () => ask(client, 'who'));
    expect(names.slice(0, 3).toSorted()).toEqual(['a', 'b', 'c']);
    expect(names.slice(3)).toEqual(names.slice(0, 6));
  });

  it('passes over a replica that is busier', async () => {
    const finish = latch();
    const replica = (name: string) => ({
      controllers: [answering('who', ({ waits }) => (waits ? finish.opened : name))],
    });
    const busy = await cluster.app('math', replica('busy'));
    await cluster.app('math', replica('idle'));
    const client = await cluster.client();
    const toBusy = client.with({ node: busy.id });
    const waiting = Array.from({ length: 5 }, () => outcomeOf(toBusy.send('who', { waits: true })));
    await ask(toBusy, 'who');

    expect(await askInTurn(6, () => ask(client, 'who'))).toEqual(Array(6).fill('idle'));
    finish.open();
    await Promise.all(waiting);
  });

  it('waits for a handler that appears later', async () => {
    const client = await cluster.client();
    const reply = ask(client, 'who');
    await cluster.app('math', named('late'));
    expect(await reply).toBe('late');
  });

  it('fails with NO_ROUTE once routeTimeoutMs has passed', async () => {
    const client = await cluster.client({ routeTimeoutMs: 150 });
    const startedAt = performance.now();
    const error = await failureOf(ask(client, { cmd: 'missing' }));

    expect(performance.now() - startedAt).toBeGreaterThan(140);
    expect(error).toBeInstanceOf(KinoError);
    expect(error).toMatchObject({
      code: 'NO_ROUTE',
      route: '{"cmd":"missing"}',
      node: client.nodeId,
      mayHaveRun: false,
      message: expect.stringContaining('routeTimeoutMs'),
    });
  });

  it('never guesses between two services, and names them', async () => {
    await cluster.app('cats', named('cats', 'findAll'));
    const dogs = await cluster.app('dogs', named('dogs', 'findAll'));

    for (const client of [await cluster.client(), dogs.client]) {
      const error = await failureOf(ask(client, 'findAll'));
      expect(error).toMatchObject({ code: 'AMBIGUOUS_ROUTE', route: 'findAll', mayHaveRun: false });
      expect(error.message).toMatch(/"cats".*"dogs"/);
    }
  });

  it('is no longer in doubt once one of the two services has left', async () => {
    await cluster.app('cats', named('cats', 'findAll'));
    const dogs = await cluster.app('dogs', named('dogs', 'findAll'));
    const client = await cluster.client();
    await dogs.close();
    await until(() => client.nodes().every(({ id }) => id !== dogs.id));
    expect(await ask(client, 'findAll')).toBe('cats');
  });

  it('does not count a service that only listens to the pattern as a rival', async () => {
    await cluster.app('cats', named('cats', 'findAll'));
    await cluster.app('audit', { controllers: [hearing('findAll', () => 'audit')] });
    expect(await ask(await cluster.client(), 'findAll')).toBe('cats');
  });

  it('goes to the service that `to` names, on the client or on a view', async () => {
    await cluster.app('cats', named('cats', 'findAll'));
    const dogs = await cluster.app('dogs', named('dogs', 'findAll'));
    const toCats = await cluster.client({ to: 'cats', routeTimeoutMs: 200 });

    expect(await ask(toCats, 'findAll')).toBe('cats');
    expect(await ask(toCats.with({ to: 'dogs' }), 'findAll')).toBe('dogs');
    expect(await ask(toCats, 'findAll')).toBe('cats');
    expect(await ask(dogs.client.with({ to: 'cats' }), 'findAll')).toBe('cats');
    expect(await failureOf(ask(toCats.with({ to: 'birds' }), 'findAll'))).toMatchObject({
      code: 'NO_ROUTE',
      message: expect.stringContaining('"birds"'),
    });
  });

  it('goes to the node that `node` names, and to no other', async () => {
    const remote = await cluster.app('math', named('remote'));
    const other = await cluster.app('other');
    const local = await cluster.app('math', {
      ...named('local'),
      options: { routeTimeoutMs: 200 },
    });
    const askNode = (node: string) => ask(local.client.with({ node }), 'who');

    expect(await askInTurn(3, () => askNode(remote.id))).toEqual(Array(3).fill('remote'));
    expect(await askNode(local.id)).toBe('local');
    expect((await failureOf(askNode(other.id))).code).toBe('NO_ROUTE');
    expect((await failureOf(askNode('math-gone'))).code).toBe('NO_ROUTE');
  });

  it('keeps a local handler from other nodes', async () => {
    const owner = await cluster.app('math', {
      controllers: [answering('private', () => 1, { local: true }), answering('public', () => 2)],
    });
    const client = await cluster.client({ routeTimeoutMs: 100 });

    expect(await ask(owner.client, 'private')).toBe(1);
    expect(client.nodes().find(({ id }) => id === owner.id)?.routes).toEqual(['public']);
    for (const view of [client, client.with({ node: owner.id })]) {
      expect((await failureOf(ask(view, 'private'))).code).toBe('NO_ROUTE');
    }
  });

  describe('ends early', () => {
    async function startEndlessWork() {
      const contexts: KinoContext[] = [];
      const work = answering('work', (_, context) => contexts.push(context) && NEVER);
      await cluster.app('worker', { controllers: [work] });
      return { started: () => until(() => contexts[0]) };
    }

    it('with TIMEOUT even if the handler reacts to the deadline at once', async () => {
      const work = answering('work', (_, { signal }) =>
        once(signal, 'abort').then(() => 'partial'),
      );
      const app = await cluster.app('worker', { controllers: [work] });
      for (const client of [app.client, await cluster.client()]) {
        for (let round = 0; round < 5; round++) {
          const error = await failureOf(ask(client.with({ timeoutMs: 10 }), 'work'));
          expect(error.code).toBe('TIMEOUT');
        }
      }
    });

    it("at the view's deadline, or else at the node's", async () => {
      await startEndlessWork();
      const views = [
        (await cluster.client()).with({ timeoutMs: 100 }),
        await cluster.client({ timeoutMs: 100 }),
      ];
      for (const view of views) {
        expect(await failureOf(ask(view, 'work'))).toMatchObject({
          code: 'TIMEOUT',
          route: 'work',
        });
      }
    });

    it('when its signal aborts', async () => {
      const { started } = await startEndlessWork();
      const aborter = new AbortController();
      const view = (await cluster.client()).with({ signal: aborter.signal });
      const failure = failureOf(ask(view, 'work'));
      const { signal } = await started();
      aborter.abort();
      expect(await failure).toMatchObject({ code: 'CANCELLED', mayHaveRun: true });
      await until(() => signal.aborted);
    });

    it('when its subscriber leaves', async () => {
      const { started } = await startEndlessWork();
      const subscription = (await cluster.client()).send('work', {}).subscribe();
      const { signal } = await started();
      subscription.unsubscribe();
      await until(() => signal.aborted);
      expect(signal.reason).toMatchObject({ code: 'CANCELLED' });
    });
  });
});
