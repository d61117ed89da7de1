import { RpcException } from '@nestjs/microservices';
import { ActorResult, create, KinoMessage } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { handles, onNetworks, Stall } from '../../../support/scripted.js';
import { Charge, Order, Receipt, roundTrip, Ship } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

@KinoMessage('undo')
class Undo {
  what!: string;
}

@KinoMessage('declined')
class Declined {}

const undo = (what: string, options = {}) => ActorResult.undo(create(Undo, { what }), options);
const order = create(Order, { id: 1 });
const refuse = () => Promise.reject(new RpcException('no'));

onNetworks('undo messages', (cluster) => {
  /** Order and Charge each add an undo, and `ship` is the third step. */
  async function shop(ship: (...args: any[]) => unknown, shipOptions = {}) {
    const undos = new Stall(({ what }) => (what === 'broken' ? refuse() : undefined));
    const stock = await cluster.serve('stock', [
      handles(Order, (o) => ActorResult.of(create(Charge, o), undo('stock'))),
      handles(Undo, undos.script),
    ]);
    await cluster.serve('cards', [handles(Charge, (c) => [undo('card'), create(Ship, c)])]);
    const shipping = await cluster.serve('shipping', [handles(Ship, ship, shipOptions)], {
      routeTimeoutMs: 50,
    });
    const undone = () => undos.started.map(({ what }) => what);
    return { stock, shipping, undos, undone, hub: stock.hub };
  }

  it('are sent newest first, each after the one before, with the context of their flow', async () => {
    const { hub, stock, undos, undone } = await shop(refuse);
    const call = hub.request(order, { expect: Receipt, metadata: { tenant: 'a' } });
    expect(await failureOf(call)).toMatchObject({ code: 'HANDLER_FAILED', route: 'ship@1' });
    const first = await undos.run(1);
    await roundTrip(stock.client, stock);
    expect([undone(), first.context.getMetadata()]).toEqual([['card'], { tenant: 'a' }]);
    first.finish();
    expect((await undos.run(2)).context.correlationId).toBe(first.context.correlationId);
    expect(undone()).toEqual(['card', 'stock']);
  });

  it('are sent for a one-way flow, and for a step that finds no handler', async () => {
    const { hub, undos, undone } = await shop(() => [create(Declined, {}), undo('parcel')]);
    undos.open();
    await hub.sendOneWay(order);
    await undos.run(3);
    expect(undone()).toEqual(['parcel', 'card', 'stock']);
  });

  it('are dropped when the flow succeeds', async () => {
    const { hub, stock, shipping, undone } = await shop((ship) => create(Receipt, ship));
    expect(await hub.request(order, { expect: Receipt })).toBeInstanceOf(Receipt);
    await roundTrip(shipping.client, stock);
    expect([undone(), shipping.deadLetters]).toEqual([[], []]);
  });

  it('are sent by a rollback, which answers the caller', async () => {
    const { hub, undos, undone } = await shop(() => ActorResult.rollback(create(Declined, {})));
    undos.open();
    expect(await hub.request(order, { expect: [Receipt, Declined] })).toBeInstanceOf(Declined);
    await undos.run(2);
    expect(undone()).toEqual(['card', 'stock']);
  });

  it('go on after one that fails, which is a dead letter', async () => {
    const { hub, stock, undos, undone } = await shop(() => ActorResult.rollback(undo('broken')));
    undos.open();
    await hub.sendOneWay(order);
    await undos.run(3);
    expect(undone()).toEqual(['broken', 'card', 'stock']);
    expect(stock.deadLetters).toMatchObject([{ route: 'undo@1', message: { what: 'broken' } }]);
  });

  it('are dead letters, and not sent, when the fate of a step is unknown', async () => {
    const { hub, shipping, undone } = await shop(new Stall().script, { timeoutMs: 20 });
    expect(await failureOf(hub.request(order, { expect: Receipt }))).toMatchObject({
      code: 'TIMEOUT',
    });
    await until(() => shipping.deadLetters.length === 2);
    expect(shipping.deadLetters.map(({ message }) => message)).toEqual([
      { what: 'card' },
      { what: 'stock' },
    ]);
    expect(shipping.deadLetters[0]!.error.message).toContain('the fate of its flow is unknown');
    expect(undone()).toEqual([]);
  });

  it('are dead letters if a hold outlasts the timeoutMs of its step', async () => {
    const { hub, shipping, undone } = await shop((_, ctx) => void ctx.hold(), { timeoutMs: 20 });
    await hub.sendOneWay(order);
    await until(() => shipping.deadLetters.length === 3);
    expect(shipping.deadLetters.map(({ route }) => route)).toEqual(['ship@1', 'undo@1', 'undo@1']);
    expect(undone()).toEqual([]);
  });

  it('are sent if a generator forks, whatever it yields after that', async () => {
    const { hub, undos, undone } = await shop(async function* () {
      yield [create(Declined, {}), create(Declined, {})];
      yield create(Undo, { what: 'a later step' });
    });
    undos.open();
    expect((await failureOf(hub.request(order, { expect: Receipt }))).code).toBe('FLOW_ENDED');
    await undos.run(2);
    expect(undone()).toEqual(['card', 'stock']);
  });

  it('fail a step that forks, and not one that emits', async () => {
    const { hub, undos, undone } = await shop(({ id }) =>
      id === 1
        ? [create(Order, { id: 3 }), create(Charge, { id: 3 })]
        : [create(Receipt, { id }), ActorResult.emit(create(Declined, {}))],
    );
    undos.open();
    expect(await hub.request(create(Order, { id: 2 }), { expect: Receipt })).toEqual({ id: 2 });
    expect((await failureOf(hub.request(order, { expect: Receipt }))).message).toContain(
      'forked its flow while undo messages were pending',
    );
    await undos.run(2);
    expect(undone()).toEqual(['card', 'stock']);
  });

  it('are dead letters if a generator yields them after its next step', async () => {
    const api = await cluster.serve('api', [
      handles(Order, async function* (o) {
        yield create(Charge, o);
        yield undo('late');
      }),
      handles(Charge, () => {}),
    ]);
    await api.hub.sendOneWay(order);
    await until(() => api.deadLetters.length === 2);
    expect(api.deadLetters[0]).toMatchObject({
      message: { what: 'late' },
      error: { message: expect.stringContaining('after its next step had left') },
    });
  });

  it('are sent after the caller has gone, and the failure is then one dead letter', async () => {
    const stall = new Stall(refuse);
    const { hub, shipping, undos } = await shop(stall.script);
    undos.open();
    await failureOf(hub.request(order, { expect: Receipt, timeoutMs: 300 }));
    await new Promise((resolve) => setTimeout(resolve, 30));
    stall.open();
    await undos.run(2);
    expect(shipping.deadLetters.map(({ error }) => error.code)).toEqual(['HANDLER_FAILED']);
  });

  it('wait for the last run of a step with retry', async () => {
    const retry = { attempts: 2, delayMs: 1 };
    const { hub, stock, shipping, undone } = await shop(
      (ship, { attempt }) => (attempt === 1 ? refuse() : create(Receipt, ship)),
      { retry },
    );
    expect(await hub.request(order, { expect: Receipt })).toBeInstanceOf(Receipt);
    await roundTrip(shipping.client, stock);
    expect(undone()).toEqual([]);
  });

  it('are refused past 1 MiB in all, and the earlier ones are sent', async () => {
    const { hub, undos, undone } = await shop((ship) => [
      create(Receipt, ship),
      undo('x'.repeat(2 ** 20)),
    ]);
    undos.open();
    expect(await failureOf(hub.request(order, { expect: Receipt }))).toMatchObject({
      code: 'TOO_LARGE',
    });
    await undos.run(2);
    expect(undone()).toEqual(['card', 'stock']);
  });
});
