import { KinoContext, type CallOptions } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { useCluster } from '../../../support/cluster.js';
import { answering, hearing } from '../../../support/handlers.js';
import { ask } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

const cluster = useCluster('zeromq', { newestFirst: true });

async function startInspector() {
  const contexts: KinoContext[] = [];
  const inspect = answering('inspect', (_, context) => contexts.push(context));
  await cluster.app('inspector', { controllers: [inspect] });
  const caller = await cluster.app('caller');
  async function contextOf(client = caller.client) {
    await ask(client, 'inspect');
    return contexts.at(-1)!;
  }
  return { caller, contextOf };
}

describe('KinoContext', () => {
  it('describes the message and its sender', async () => {
    const { caller, contextOf } = await startInspector();
    const context = await contextOf();
    expect(context).toBeInstanceOf(KinoContext);
    expect(context.getPattern()).toBe('inspect');
    expect(context.sender).toEqual({ id: caller.id, service: 'caller' });
    expect(context.attempt).toBe(1);
  });

  it('has new ids for each message', async () => {
    const { contextOf } = await startInspector();
    const contexts = [
      await contextOf(),
      await contextOf(),
      await contextOf(await cluster.client()),
    ];
    expect(new Set(contexts.map(({ messageId }) => messageId)).size).toBe(3);
    expect(new Set(contexts.map(({ correlationId }) => correlationId)).size).toBe(3);
  });

  it.each([
    [{}, 30_000],
    [{ timeoutMs: 90_000 }, 90_000],
  ])('has the deadline of a call with %j', async (options, timeoutMs) => {
    const { caller, contextOf } = await startInspector();
    const before = Date.now();
    const { deadline } = await contextOf(caller.client.with(options));
    expect(deadline).toBeGreaterThan(before + timeoutMs - 50);
    expect(deadline).toBeLessThan(Date.now() + timeoutMs + 50);
  });

  it('has no deadline for an event', async () => {
    const contexts: KinoContext[] = [];
    await cluster.app('mail', { controllers: [hearing('news', (_, c) => contexts.push(c))] });
    (await cluster.client()).emit('news', 1);
    expect((await until(() => contexts[0])).deadline).toBeUndefined();
  });
});

describe('call options', () => {
  it('joins the metadata of views and of the dispatch hook, and leaves the client as it was', async () => {
    const { caller, contextOf } = await startInspector();
    const view = caller.client
      .with({ metadata: { tenant: 'a', user: 'ada' } })
      .with({ metadata: { tenant: 'b' } });
    expect((await contextOf(view)).getMetadata()).toEqual({ tenant: 'b', user: 'ada' });
    expect((await contextOf()).getMetadata()).toBeUndefined();

    caller.client.setOnDispatchHook((packet) => (packet.metadata = { trace: '1' }));
    expect((await contextOf(view)).getMetadata()).toEqual({ tenant: 'b', user: 'ada', trace: '1' });
  });

  it("keeps a client's `to` under a view that leaves it undefined", async () => {
    await cluster.app('cats', { controllers: [answering('findAll', () => 'cats')] });
    await cluster.app('dogs', { controllers: [answering('findAll', () => 'dogs')] });
    const client = await cluster.client({ to: 'cats' });
    expect(await ask(client.with({ to: undefined }), 'findAll')).toBe('cats');
  });

  it.each([
    [{ timeout: 5 }, '"timeout"'],
    [{ timeoutMs: 0 }, 'timeoutMs'],
    [{ timeoutMs: '5' }, 'timeoutMs'],
    [{ signal: {} }, 'signal'],
    [{ to: '' }, 'to'],
    [{ node: 7 }, 'node'],
    [{ metadata: { count: 1 } }, 'metadata.count'],
  ])('refuses %j by name', async (options, name) => {
    const client = await cluster.client();
    expect(() => client.with(options as CallOptions)).toThrow(name);
  });

  it('fails the one call whose metadata is too large', async () => {
    const { caller, contextOf } = await startInspector();
    const view = caller.client.with({ metadata: { note: 'x'.repeat(100_000) } });
    expect(await failureOf(contextOf(view))).toMatchObject({ code: 'TOO_LARGE', route: 'inspect' });
    expect((await contextOf()).getMetadata()).toBeUndefined();
  });
});
