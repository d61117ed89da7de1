import { context, propagation, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { RpcException } from '@nestjs/microservices';
import { ActorResult, create, KinoMessage, type ClientKino } from 'nestjs-kino';
import { openTelemetry } from 'nestjs-kino/opentelemetry';
import { lastValueFrom, mergeMap } from 'rxjs';
import { expect, it } from 'vitest';
import { useCluster } from '../../../support/cluster.js';
import { answering, handling, hearing } from '../../../support/handlers.js';
import { ask, Charge, Order, range, Receipt, Ship, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { endpoint, newNetwork, startHybrid, startService } from '../nest/apps.js';
import { useTracing } from './telemetry.js';
import { workers } from '../../features/threads/press.js';

@KinoMessage('placed')
class Placed {}

const { spans, span, tree } = useTracing();
const cluster = useCluster('zeromq', { newestFirst: true });
const traced = { telemetry: openTelemetry() };
const activeTrace = () => trace.getActiveSpan()?.spanContext().traceId;

function inSpan<T>(name: string, run: () => Promise<T>) {
  return trace.getTracer('test').startActiveSpan(name, (own) => run().finally(() => own.end()));
}

const orders = handling(Order, ({ id }) =>
  ActorResult.of(create(Charge, { id }), ActorResult.emit(new Placed())),
);
const payments = handling(Charge, ({ id }) => create(Ship, { id }));
const shipping = handling(Ship, ({ id }) => create(Receipt, { id }));
const placeOrder = (client: ClientKino) =>
  client.request(create(Order, { id: 7 }), { expect: Receipt });

it('makes one trace from an HTTP request through every step, event and nested call', async () => {
  const serve = (name: string, ...controllers: any[]) =>
    cluster.app(name, { controllers, options: traced });
  await serve(
    'stock',
    answering('reserve', () => true),
    handling(Placed, () => {}),
  );
  const { client } = await serve(
    'shipping',
    handling(Ship, async ({ id }) => (await ask(client, 'reserve')) && create(Receipt, { id })),
  );
  await serve('payments', payments);
  await serve('orders', orders);
  const gateway = await startHybrid({
    options: { ...cluster.options, ...traced },
    controllers: [endpoint(placeOrder)],
  });

  expect(await gateway.http()).toEqual({ status: 200, body: { id: 7 } });
  await expect
    .poll(tree)
    .toEqual([
      'GET',
      '  request order@1',
      '    process order@1',
      '      process charge@1',
      '        process ship@1',
      '          request reserve',
      '            process reserve',
      '      process placed@1',
    ]);
  expect(new Set(spans().map((each) => each.spanContext().traceId)).size).toBe(1);
});

it('keeps a flow in one trace across a service without telemetry', async () => {
  const network = newNetwork();
  await startService(network, 'orders', [orders, handling(Placed, () => {})], traced);
  await startService(network, 'payments', [payments]);
  await startService(network, 'shipping', [shipping], traced);
  await placeOrder(network.client(traced));
  await network.idle();
  expect(tree()).toEqual([
    'request order@1',
    '  process order@1',
    '    process placed@1',
    '    process ship@1',
  ]);
});

it('gives an event a producer span, and each listener a consumer span', async () => {
  const network = newNetwork();
  for (const service of ['mail', 'audit']) {
    await startService(network, service, [hearing('user.*', () => {})], traced);
  }
  await tell(network.client(traced), 'user.created');
  await network.idle();
  expect(tree()).toEqual(['emit user.created', '  process user.*', '  process user.*']);
  expect(span('emit user.created').kind).toBe(SpanKind.PRODUCER);
  expect(span('process user.*').kind).toBe(SpanKind.CONSUMER);
  expect(span('emit user.created').attributes).toMatchObject({
    'messaging.operation.type': 'send',
    'messaging.destination.name': 'user.created',
  });
  expect(span('process user.*').attributes).toMatchObject({
    'messaging.operation.type': 'process',
    'messaging.destination.name': 'user.created',
    'messaging.destination.template': 'user.*',
  });
});

it('describes a failed request by its ids and its code, and not by what it said', async () => {
  const network = newNetwork();
  const declining = answering('pay', ({ card }, { messageId }) => {
    throw new RpcException({ message: `Declined ${card}`, messageId });
  });
  const { client } = await startService(network, 'bank', [declining], traced);
  const { messageId } = await failureOf(ask(network.client(traced), 'pay', { card: '4111-1111' }));
  expect(span('process pay').attributes).toEqual({
    'messaging.system': 'kino',
    'messaging.operation.name': 'process',
    'messaging.operation.type': 'process',
    'messaging.destination.name': 'pay',
    'messaging.client.id': client.nodeId,
    'messaging.message.id': messageId,
    'messaging.message.conversation_id': messageId,
    'kino.service': 'bank',
    'error.type': 'HANDLER_FAILED',
  });
  const status = { code: SpanStatusCode.ERROR, message: 'HANDLER_FAILED' };
  expect(span('process pay')).toMatchObject({ kind: SpanKind.SERVER, status, events: [] });
  expect(span('request pay')).toMatchObject({ kind: SpanKind.CLIENT, status, events: [] });
});

it('keeps the trace for a call that is made from the reply of another', async () => {
  const network = newNetwork();
  await network.stub('first', () => 1);
  await network.stub('second', () => 2);
  const client = network.client(traced);
  await inSpan('root', () =>
    lastValueFrom(client.send('first', {}).pipe(mergeMap(() => client.send('second', {})))),
  );
  expect(tree()).toEqual(['root', '  request first', '  request second']);
});

it('carries baggage to a handler', async () => {
  const network = newNetwork();
  const tenant = () => propagation.getActiveBaggage()?.getEntry('tenant')?.value;
  await startService(network, 'shop', [answering('tenant', tenant)], traced);
  const baggage = propagation.createBaggage({ tenant: { value: 'a&b=c, é' } });
  const reply = context.with(propagation.setBaggage(context.active(), baggage), () =>
    ask(network.client(traced), 'tenant'),
  );
  expect(await reply).toBe('a&b=c, é');
});

it.each(['another node', 'the same node'])(
  'keeps apart the traces of requests that share a batch, from %s',
  async (from) => {
    const options = { ...traced, threshold: { messages: 16 } };
    const reporting = answering('trace', async () => activeTrace(), { concurrency: 8 });
    const server = await cluster.app('shop', { controllers: [reporting], options });
    const client = from === 'the same node' ? server.client : await cluster.client(traced);
    const call = async () => [activeTrace(), await ask(client, 'trace'), activeTrace()];
    const seen = await Promise.all(range(200).map(() => inSpan('root', call)));
    expect(seen).toEqual(seen.map(([own]) => [own, own, own]));
    expect(new Set(seen.flat()).size).toBe(200);
  },
);

it('carries nothing from a node without telemetry, even amid traced requests', async () => {
  const network = newNetwork();
  await startService(
    network,
    'shop',
    [answering('plain', () => 1), answering('other', () => 1)],
    traced,
  );
  const [plain, other] = [network.client(), network.client(traced)];
  await inSpan('root', () => Promise.all([ask(other, 'other'), ask(plain, 'plain')]));
  expect(tree()).toEqual(['process plain', 'root', '  request other', '    process other']);
});

it('makes no span, and lends a handler no context, when it is off', async () => {
  const network = newNetwork();
  const reporting = answering('trace', () => activeTrace() ?? 'none');
  const { client } = await startService(network, 'shop', [reporting]);
  expect(await inSpan('root', () => ask(client, 'trace'))).toBe('none');
  await until(() => spans().length > 0);
  expect(tree()).toEqual(['root']);
});

it('follows a call from a worker thread, and shows the failure of an event there', async () => {
  const { client } = await cluster.app('press', {
    imports: [workers('press')],
    controllers: [answering('echo', (data) => data)],
    options: traced,
  });
  await ask(client, 'send', { pattern: 'echo', data: 1 });
  await expect.poll(tree).toEqual(['request send', '  process send', '    process echo']);
  await tell(client, 'spoiled');
  const failed = await until(() => span('process spoiled'));
  expect(failed.attributes['error.type']).toBe('HANDLER_FAILED');
});

it("continues its parent's trace, whichever one is active", async () => {
  let parent: any;
  const { client } = await cluster.app('api', {
    controllers: [
      answering('outer', (_, ctx) => ((parent = ctx), activeTrace())),
      answering('inner', activeTrace),
    ],
    options: traced,
  });
  const parents = await ask(client, 'outer');
  expect(await inSpan('other', () => ask(client.with({ parent }), 'inner'))).toBe(parents);
});
