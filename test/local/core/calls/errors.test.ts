import { RpcException } from '@nestjs/microservices';
import { ClientKino, create, KinoError } from 'nestjs-kino';
import { throwError } from 'rxjs';
import { expect, it, onTestFinished } from 'vitest';
import { startRendezvous } from '../../../support/cluster.js';
import { answers, handles, onNetworks, Stall } from '../../../support/scripted.js';
import { ask, Charge, KiB, Order, Receipt } from '../../../support/traffic.js';
import { failureOf } from '../../../support/waiting.js';

const order = create(Order, { id: 1 });
const charging = () => handles(Order, ({ id }) => create(Charge, { id }));

async function expectFailure(call: Promise<unknown>, facts: Partial<KinoError>) {
  const error = await failureOf(call);
  expect(error).toBeInstanceOf(KinoError);
  expect(error).toMatchObject(facts);
  return error;
}

onNetworks('a request that cannot succeed', (cluster) => {
  /** Without a deadline, a failure that is not reported at once hangs the test. */
  const patient = async (options = {}) =>
    (await cluster.client(options)).with({ timeoutMs: Infinity });

  it('fails with NO_ROUTE when no handler appears', async () => {
    const client = await patient({ routeTimeoutMs: 20 });
    const facts = { route: 'nothing', node: client.nodeId, mayHaveRun: false };
    await expectFailure(ask(client, 'nothing'), { code: 'NO_ROUTE', ...facts });
  });

  it('fails with NO_ROUTE at a later step, after an earlier one has run', async () => {
    const orders = await cluster.serve('orders', [charging()], { routeTimeoutMs: 20 });
    const facts = { route: 'charge@1', node: orders.id, mayHaveRun: true };
    const call = (await patient()).request(order, { expect: Receipt });
    await expectFailure(call, { code: 'NO_ROUTE', ...facts });
  });

  it('fails with AMBIGUOUS_ROUTE when two services answer its pattern', async () => {
    await cluster.serve('cats');
    await cluster.serve('dogs');
    const facts = { code: 'AMBIGUOUS_ROUTE', route: 'ping', mayHaveRun: false } as const;
    const error = await expectFailure(ask(await patient(), 'ping'), facts);
    expect(error.message).toMatch(/cats.*dogs/);
  });

  it('fails with TIMEOUT, and may have run, when its handler is too slow', async () => {
    const worker = await cluster.serve('worker', [answers('work', new Stall().script)]);
    const client = await cluster.client();
    await ask(client, 'ping');
    const facts = { route: 'work', node: worker.id, mayHaveRun: true };
    await expectFailure(ask(client.with({ timeoutMs: 30 }), 'work'), { code: 'TIMEOUT', ...facts });
  });

  it('fails with TIMEOUT, and has not run, when it never left its sender', async () => {
    const threshold = { messages: 1 };
    await cluster.serve('worker', [answers('work', new Stall().script, { threshold })]);
    const client = await cluster.client({ timeoutMs: 30 });
    ask(client.with({ timeoutMs: Infinity }), 'work');
    await expectFailure(ask(client, 'work'), { code: 'TIMEOUT', route: 'work', mayHaveRun: false });
  });

  it("fails with CANCELLED, caused by its signal's reason", async () => {
    const work = new Stall();
    const worker = await cluster.serve('worker', [answers('work', work.script)]);
    const caller = new AbortController();
    const call = ask((await patient()).with({ signal: caller.signal }), 'work');
    await work.run(1);
    caller.abort('bored');
    const facts = { route: 'work', node: worker.id, mayHaveRun: true, cause: 'bored' };
    await expectFailure(call, { code: 'CANCELLED', ...facts });
  });

  it.each([
    ['its own', { maxMessageBytes: KiB }, {}],
    ["its receiver's", {}, { maxMessageBytes: KiB }],
  ])('fails alone with TOO_LARGE, unsent, over %s limit', async (_, ours, theirs) => {
    const worker = await cluster.serve('worker', [], theirs);
    const client = await patient(ours);
    const facts = { code: 'TOO_LARGE', route: 'ping', mayHaveRun: false } as const;
    await expectFailure(ask(client, 'ping', 'x'.repeat(2 * KiB)), facts);
    expect(await ask(client, 'ping')).toBe('pong');
    expect(worker.server.stats().counters.received).toBe(1);
  });

  it.each([
    ['TOO_LARGE', 'x'.repeat(2 * KiB)],
    ['BAD_MESSAGE', { big: 1n }],
  ] as const)('fails with %s, having run, when its reply cannot be sent', async (code, reply) => {
    const worker = await cluster.serve('worker', [answers('work', () => reply)]);
    const call = ask(await patient({ maxMessageBytes: KiB }), 'work');
    await expectFailure(call, { code, route: 'work', node: worker.id, mayHaveRun: true });
  });

  it('fails with BAD_MESSAGE when it cannot be encoded', async () => {
    await cluster.serve('worker');
    const facts = { code: 'BAD_MESSAGE', route: 'ping', mayHaveRun: false } as const;
    await expectFailure(ask(await patient(), 'ping', { big: 1n }), facts);
  });

  it.each([
    [new RpcException({ reason: 'declined' }), { reason: 'declined' }],
    [new Error('a private detail'), { status: 'error', message: 'Internal server error' }],
  ])('fails with HANDLER_FAILED at the step that threw %s', async (thrown, details) => {
    await cluster.serve('orders', [charging()]);
    const cards = await cluster.serve('cards', [handles(Charge, () => Promise.reject(thrown))]);
    const call = (await patient()).request(order, { expect: Receipt });
    const facts = { route: 'charge@1', node: cards.id, mayHaveRun: true, details };
    const error = await expectFailure(call, { code: 'HANDLER_FAILED', ...facts });
    expect(error.message).not.toContain('private');
  });

  it("has what the app's own exception filter produced in details", async () => {
    await cluster.app('orders', {
      controllers: [handles(Order, () => Promise.reject(new RangeError('no')))],
      configure: (app) =>
        app.useGlobalFilters({ catch: (error) => throwError(() => ({ kind: error.name })) }),
    });
    const facts = { code: 'HANDLER_FAILED', details: { kind: 'RangeError' } } as const;
    await expectFailure((await patient()).request(order), facts);
  });

  it('fails with FLOW_ENDED when its flow ends with nothing expected', async () => {
    await cluster.serve('orders', [charging()]);
    const cards = await cluster.serve('cards', [handles(Charge, () => {})]);
    const facts = { route: 'charge@1', node: cards.id, mayHaveRun: true };
    const call = (await patient()).request(order, { expect: Receipt });
    await expectFailure(call, { code: 'FLOW_ENDED', ...facts });
  });

  it('fails with TOO_MANY_HOPS when its flow would pass maxHops', async () => {
    let runs = 0;
    const again = handles(Order, () => create(Order, { id: ++runs }));
    const orders = await cluster.serve('orders', [again], { maxHops: 5 });
    const facts = { route: 'order@1', node: orders.id, mayHaveRun: true };
    const call = (await patient()).request(order, { expect: Receipt });
    await expectFailure(call, { code: 'TOO_MANY_HOPS', ...facts });
    expect(runs).toBe(5);
  });

  it('fails with UNAVAILABLE when the rendezvous has never answered', async () => {
    const { network } = cluster;
    const gone = await startRendezvous({ network });
    await gone.close();
    const client = new ClientKino({ rendezvous: gone.address, network, routeTimeoutMs: 50 });
    onTestFinished(() => client.close());
    const facts = { code: 'UNAVAILABLE', route: 'work', mayHaveRun: false } as const;
    const error = await expectFailure(ask(client, 'work'), facts);
    expect(error.message).toContain(gone.address);
  });

  it('fails with CLOSED when its client closes', async () => {
    const work = new Stall();
    await cluster.serve('worker', [answers('work', work.script, { threshold: { messages: 1 } })]);
    const client = await patient();
    const [running, waiting] = [ask(client, 'work'), ask(client, 'work')];
    await work.run(1);
    await client.close();
    await expectFailure(running, { code: 'CLOSED', route: 'work', mayHaveRun: true });
    await expectFailure(waiting, { code: 'CLOSED', route: 'work', mayHaveRun: false });
  });
});
