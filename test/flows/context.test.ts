import { create, type ContextHooks, type KinoContext } from 'nestjs-kino';
import { ClsModule, ClsServiceManager } from 'nestjs-cls';
import { LoggerModule, PinoLogger } from 'nestjs-pino';
import { expect, it } from 'vitest';
import { answers, handles, onNetworks } from '../support/scripted.js';
import { ask, Charge, Order, range, Receipt } from '../support/traffic.js';
import { failureOf } from '../support/waiting.js';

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

onNetworks('a call from a handler', (cluster) => {
  it("inherits its message's metadata and correlationId, under its own", async () => {
    await cluster.serve('inner', [answers('inner', seen)]);
    const other = await cluster.client();
    await cluster.serve('outer', [
      answers('outer', async (n, context) => {
        await pause(n % 5);
        const nested = await ask(other.with({ metadata: { step: 'two' } }), 'inner');
        return [nested.metadata, nested.id === context.correlationId];
      }),
    ]);
    const client = await cluster.client();
    const tenant = (n: number) => (n % 3 ? { metadata: { tenant: `t${n}`, step: 'one' } } : {});
    expect(
      await Promise.all(range(60).map((n) => ask(client.with(tenant(n)), 'outer', n))),
    ).toEqual(
      range(60).map((n) =>
        n % 3 ? [{ tenant: `t${n}`, step: 'two' }, true] : [{ step: 'two' }, false],
      ),
    );
  });

  it('inherits nothing once the handler has ended, and never its deadline', async () => {
    let later: Promise<any>;
    const { promise: ended, resolve: end } = withResolvers();
    const api = await cluster.serve('api', [
      answers('inner', (_, context) => ({ ...seen(_, context), deadline: context.deadline })),
      answers('outer', () => {
        later = ended.then(() => ask(api.client, 'inner'));
        return ask(api.client, 'inner');
      }),
    ]);
    const during = await ask(
      api.client.with({ metadata: { tenant: 'a' }, timeoutMs: 5_000 }),
      'outer',
    );
    end();
    expect(during.deadline - Date.now()).toBeGreaterThan(10_000);
    expect([during.metadata, (await later!).metadata]).toEqual([{ tenant: 'a' }, null]);
  });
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
