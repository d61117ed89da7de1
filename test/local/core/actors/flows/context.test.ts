import { AsyncLocalStorage } from 'node:async_hooks';
import { create, type ContextHooks, type KinoContext, type Metadata } from 'nestjs-kino';
import { ClsModule, ClsServiceManager } from 'nestjs-cls';
import { LoggerModule, PinoLogger } from 'nestjs-pino';
import { map, Observable, Subject, take } from 'rxjs';
import { expect, it } from 'vitest';
import { answers, handles, onNetworks } from '../../../../support/scripted.js';
import { ask, Charge, Order, range, Receipt } from '../../../../support/traffic.js';
import { failureOf, until } from '../../../../support/waiting.js';

const seen = (_: unknown, context: KinoContext) => ({
  metadata: context.getMetadata() ?? null,
  id: context.correlationId,
});
const withResolvers = () => {
  let resolve!: () => void;
  return { promise: new Promise<void>((given) => (resolve = given)), resolve };
};
/** nestjs-pino makes one logger for the whole process. */
const lines: any[] = [];
const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** Runs the tasks of many callers in the async context of the first, as a DataLoader does. */
function sharedBatch(size: number) {
  const tasks: (() => void)[] = [];
  const { promise: full, resolve: fill } = withResolvers();
  return <T>(task: () => Promise<T>) =>
    new Promise<T>((resolve) => {
      if (tasks.length === 0) void full.then(() => tasks.forEach((run) => run()));
      if (tasks.push(() => resolve(task())) === size) fill();
    });
}

const asTenant = (n: number) => ({
  metadata: { tenant: `t${n}`, ...(n === 0 && { role: 'admin' }) },
});

onNetworks('a call from a handler', (cluster) => {
  const store = new AsyncLocalStorage<Metadata>();
  const context: ContextHooks = {
    outgoing: () => store.getStore(),
    incoming: (metadata, run) => store.run(metadata, run),
  };

  it("has none of its message's metadata, nor its correlationId, without parent", async () => {
    const api = await cluster.serve('api', [
      answers('inner', seen),
      answers('outer', async (_, { correlationId }) => {
        const { metadata, id } = await ask(api.client, 'inner');
        return [metadata, id === correlationId];
      }),
    ]);
    expect(await ask(api.client.with(asTenant(0)), 'outer')).toEqual([null, false]);
  });

  it.each(['with', 'request'])(
    "has its parent's, under its own, and nothing of the async context that it runs in: %s",
    async (how) => {
      await cluster.serve('inner', [answers('inner', seen), handles(Order, seen)]);
      const batch = sharedBatch(40);
      const own = { step: 'two' };
      const call = (parent: KinoContext): Promise<any> =>
        how === 'with'
          ? ask(outer.client.with({ parent, metadata: own }), 'inner')
          : outer.hub.request(create(Order, { id: 1 }), { parent, metadata: own });
      const script = async (_: unknown, parent: KinoContext) => {
        const { metadata, id } = await batch(() => call(parent));
        return [metadata, id === parent.correlationId];
      };
      const outer = await cluster.serve('outer', [answers('outer', script)], { context });
      outer.client.setOnDispatchHook((packet) => void (packet.metadata = store.getStore()));
      const client = await cluster.client();
      const options = (n: number) => (n % 3 === 2 ? {} : asTenant(n));
      expect(
        await Promise.all(range(40).map((n) => ask(client.with(options(n)), 'outer'))),
      ).toEqual(range(40).map((n) => [{ ...(options(n) as any).metadata, ...own }, true]));
    },
  );

  it("takes no deadline from its parent, which may have ended, and may be a timer's", async () => {
    let parent!: KinoContext;
    const heard: KinoContext[] = [];
    const api = await cluster.serve('api', [
      answers('outer', (_, ctx) => ((parent = ctx), 'ok')),
      handles(Order, (_, ctx) => void heard.push(ctx)),
    ]);
    await ask(api.client.with({ ...asTenant(1), timeoutMs: 5_000 }), 'outer');
    api.hub.schedule(create(Order, { id: 1 }), { delayMs: 0, parent });
    const child = await until(() => heard[0]);
    expect([child.getMetadata(), child.correlationId, child.deadline]).toEqual([
      { tenant: 't1' },
      parent.correlationId,
      undefined,
    ]);
  });

  it('refuses a parent that is no KinoContext', async () => {
    const client = await cluster.client();
    expect(() => client.with({ parent: { tenant: 'a' } as any })).toThrow(
      "a handler's KinoContext",
    );
  });

  it.each([
    ['incoming', undefined],
    [
      'an interceptor',
      {
        intercept: (host: any, next: any) =>
          new Observable((subscriber) =>
            store.run(host.switchToRpc().getContext().getMetadata(), () =>
              next.handle().subscribe(subscriber),
            ),
          ),
      },
    ],
  ])(
    "goes on as its own tenant, set by %s, when another's handler feeds its Observable",
    async (_, interceptor) => {
      const opened = new Subject<void>();
      const steps = ({ id }: Order) =>
        opened.pipe(
          take(2),
          map(() => create(Charge, { id })),
        );
      const charged: unknown[] = [];
      const api = await cluster.serve(
        'api',
        [
          handles(Order, steps, { interceptor }),
          handles(Charge, ({ id }, ctx) => void charged.push([id, ctx.getMetadata()])),
          answers('open', () => (opened.next(), opened.next(), 'ok'), { interceptor }),
        ],
        {
          context: interceptor
            ? { outgoing: () => ({ seen: store.getStore()?.tenant as string }) }
            : context,
        },
      );
      const client = await cluster.client();
      await client.sendOneWay(create(Order, { id: 1 }), asTenant(1));
      await until(() => opened.observed);
      await ask(client.with(asTenant(0)), 'open');
      await until(() => charged.length === 2);
      const own = [1, { tenant: 't1', ...(interceptor && { seen: 't1' }) }];
      expect([charged, api.deadLetters]).toEqual([[own, own], []]);
    },
  );
});

onNetworks('the option context', (cluster) => {
  const cls = ClsServiceManager.getClsService();
  const context: ContextHooks = {
    outgoing: () => (cls.isActive() ? { tenant: cls.get('tenant') } : undefined),
    incoming: ({ tenant }, run) => cls.run(() => (cls.set('tenant', tenant), run())),
  };

  it('carries the store of nestjs-cls to guards, handlers and later steps', async () => {
    const guard = { canActivate: () => cls.get('tenant') !== 'banned' };
    const imports = [ClsModule.forRoot({})];
    const options = { context, gracePeriodMs: 0 };
    await cluster.app('orders', {
      imports,
      options,
      controllers: [
        handles(Order, async (o) => (await pause(o.id % 3), create(Charge, o)), { guard }),
      ],
    });
    await cluster.app('cards', {
      imports,
      options,
      controllers: [handles(Charge, () => create(Receipt, { id: cls.get('tenant') }))],
    });
    const client = await cluster.client({ context });
    const place = (tenant: string, id = 0) =>
      cls.runWith({ tenant } as any, () =>
        client.request(create(Order, { id }), { expect: Receipt }),
      );
    const receipts = await Promise.all(range(50).map((n) => place(`t${n}`, n)));
    expect(receipts).toEqual(range(50).map((n) => ({ id: `t${n}` })));
    expect(await failureOf(place('banned'))).toMatchObject({ code: 'HANDLER_FAILED' });
  });

  it('gives each line of nestjs-pino the metadata of its message', async () => {
    lines.length = 0;
    const stream = { write: (line: string) => void lines.push(JSON.parse(line)) };
    let logger: PinoLogger;
    const api = await cluster.app('api', {
      imports: [LoggerModule.forRoot({ pinoHttp: [{}, stream] })],
      controllers: [answers('log', async (n) => (await pause(n % 3), logger.info(`${n}`), 'ok'))],
      options: { context: { incoming: (bindings, run) => logger.runInContext(run, { bindings }) } },
    });
    logger = await api.app.resolve(PinoLogger);
    await Promise.all(
      range(9).map((n) => ask(api.client.with({ metadata: { tenant: `${n}` } }), 'log', n)),
    );
    expect(lines.map(({ tenant, msg }) => tenant === msg)).toEqual(Array(9).fill(true));
  });

  it('fails one call when a hook throws, or gives what is no metadata', async () => {
    let given: any = { user: 7 };
    const incoming = async (metadata: any, run: any) =>
      metadata.bad ? Promise.reject(new Error('no')) : run();
    const { client } = await cluster.serve('api', [], {
      context: { outgoing: () => given, incoming },
    });
    expect((await failureOf(ask(client, 'ping'))).message).toContain(
      '"context.outgoing().user" must be a string',
    );
    given = { bad: 'yes' };
    await failureOf(ask(client, 'ping'));
    given = undefined;
    expect(await ask(client, 'ping')).toBe('pong');
  });
});
