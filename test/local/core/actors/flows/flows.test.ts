import { RpcException } from '@nestjs/microservices';
import { ActorResult, create, KinoError, type KinoContext } from 'nestjs-kino';
import { of } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { NETWORKS, useCluster } from '../../../../support/cluster.js';
import { handling } from '../../../../support/handlers.js';
import { INTERNAL_ERROR } from '../../../../support/replies.js';
import { failureOf, latch, until } from '../../../../support/waiting.js';
import { ChargeCard, Declined, OrderPlaced, PlaceOrder } from './shop.js';
import { Receipt, ReceiptV2, ShipOrder } from './shop.js';

type Step = (message: { orderId: string }, context: KinoContext) => unknown;

const USUAL: Record<'place' | 'charge' | 'ship', Step> = {
  place: ({ orderId }) => create(ChargeCard, { orderId }),
  charge: async ({ orderId }) => create(ShipOrder, { orderId }),
  ship: ({ orderId }) => create(Receipt, { orderId, by: 'shipping' }),
};

describe.each(NETWORKS)('a flow over %s', (network) => {
  const cluster = useCluster(network, { newestFirst: true });

  /** Three services and a caller. `steps` replace the usual ones. */
  async function startShop(steps: Partial<typeof USUAL> = {}, options = {}) {
    const contexts: KinoContext[] = [];
    const service = (name: string, type: typeof PlaceOrder, step: Step) =>
      cluster.app(name, {
        controllers: [handling(type, (m, context) => contexts.push(context) && step(m, context))],
        options,
      });
    const { place, charge, ship } = { ...USUAL, ...steps };
    const orders = await service('orders', PlaceOrder, place);
    const payments = await service('payments', ChargeCard, charge);
    const shipping = await service('shipping', ShipOrder, ship);
    const gateway = await cluster.app('gateway');
    const order = (more = {}) =>
      gateway.hub.request(new PlaceOrder(), { expect: [Receipt, Declined], ...more });
    const path = () => contexts.map((context) => context.getPattern());
    return { orders, payments, shipping, gateway, order, contexts, path };
  }

  it('passes through three services and comes back to its caller', async () => {
    const { order, path } = await startShop();
    expect(await order()).toStrictEqual(new Receipt());
    expect(path()).toEqual(['orders.place', 'payments.charge', 'shipping.ship']);
  });

  it('is answered by its last step directly, even when the earlier ones have gone', async () => {
    const finish = latch();
    const shop = await startShop({ ship: () => finish.opened.then(() => new Receipt()) });
    const outcome = shop.order();
    await until(() => shop.contexts.length === 3);
    await shop.orders.close();
    await shop.payments.close();
    finish.open();
    expect(await outcome).toStrictEqual(new Receipt());
  });

  it('ends at whichever expected class a step produces', async () => {
    const { order, path } = await startShop({ charge: () => new Declined() });
    expect(await order()).toStrictEqual(new Declined());
    expect(path()).toEqual(['orders.place', 'payments.charge']);
  });

  it('keeps many concurrent flows apart', async () => {
    const { gateway } = await startShop();
    const ids = Array.from({ length: 300 }, (_, index) => `order-${index}`);
    const receipts = await Promise.all(
      ids.map((orderId) =>
        gateway.client.request(create(PlaceOrder, { orderId }), { expect: Receipt }),
      ),
    );
    expect(receipts.map(({ orderId }) => orderId)).toEqual(ids);
  });

  it('gives an expected output to the caller, and not to a handler of it', async () => {
    const { gateway, path } = await startShop();
    const outcome = await gateway.hub.request(new PlaceOrder(), { expect: ShipOrder });
    expect(outcome).toStrictEqual(new ShipOrder());
    await gateway.hub.request(new ShipOrder());
    expect(path()).toEqual(['orders.place', 'payments.charge', 'shipping.ship']);
  });

  it('settles on the first expected output, while the other branch runs on', async () => {
    const finish = latch();
    const { order, path } = await startShop({
      place: () => ActorResult.of(new ShipOrder(), new ChargeCard()),
      ship: () => finish.opened.then(() => new Receipt()),
      charge: () => ActorResult.of(new Declined(), new Receipt()),
    });
    expect(await order()).toStrictEqual(new Declined());
    finish.open();
    await until(() => path().includes('shipping.ship'));
  });

  it('lets one branch of a fork end in nothing', async () => {
    const charged = latch();
    const { order } = await startShop({
      place: () => ActorResult.of(new ChargeCard(), new ShipOrder()),
      charge: () => charged.open(),
      ship: () => charged.opened.then(() => new Receipt()),
    });
    expect(await order()).toStrictEqual(new Receipt());
  });

  it('routes on the outputs that stand beside the answer', async () => {
    const { order, path } = await startShop({
      place: () => ActorResult.of(new Receipt(), new ChargeCard()),
      ship: () => {},
    });
    expect(await order()).toStrictEqual(new Receipt());
    await until(() => path().includes('shipping.ship'));
  });

  it('takes the outputs of an Observable', async () => {
    const { order } = await startShop({ place: () => of(new ChargeCard()) });
    expect(await order()).toStrictEqual(new Receipt());
  });

  it.each(['emit', 'broadcast'] as const)('leaves the callback behind at an %s', async (method) => {
    const finish = latch();
    const audit = await cluster.app('audit', {
      controllers: [handling(OrderPlaced, () => new Declined()), handling(Declined, finish.open)],
    });
    const { order } = await startShop({
      place: () => ActorResult.of(new ChargeCard(), ActorResult[method](new OrderPlaced())),
      ship: () => finish.opened.then(() => new Receipt()),
    });
    expect(await order()).toStrictEqual(new Receipt());
    expect(audit.deadLetters).toEqual([]);
  });

  it('does not answer with an expected class that is emitted', async () => {
    const { order } = await startShop({ place: () => ActorResult.emit(new Receipt()) });
    expect((await failureOf(order())).code).toBe('FLOW_ENDED');
  });

  it('shares one correlation id and its metadata, and names each sender', async () => {
    const { order, contexts, gateway, orders, payments } = await startShop({
      charge: () => ActorResult.to(new ShipOrder(), { metadata: { card: 'visa' } }),
    });
    await order({ metadata: { tenant: 'a' } });

    expect(new Set(contexts.map(({ correlationId }) => correlationId)).size).toBe(1);
    expect(new Set(contexts.map(({ messageId }) => messageId)).size).toBe(3);
    expect(contexts.map(({ sender }) => sender.id)).toEqual([gateway.id, orders.id, payments.id]);
    expect(contexts.map((context) => context.getMetadata())).toEqual([
      { tenant: 'a' },
      { tenant: 'a' },
      { tenant: 'a', card: 'visa' },
    ]);
    expect(contexts.map(({ deadline }) => deadline)).toEqual([
      expect.any(Number),
      undefined,
      undefined,
    ]);
  });

  it('applies `to` to its first step only', async () => {
    const { order } = await startShop();
    expect(await order({ to: 'orders' })).toStrictEqual(new Receipt());
  });

  it('sends an output where ActorResult.to says, with the callback', async () => {
    const express = await cluster.app('express', {
      controllers: [handling(ShipOrder, (m) => create(Receipt, { ...m, by: 'express' }))],
    });
    const choices = [{ to: 'express' }, { to: 'shipping' }, { node: express.id }];
    const { order } = await startShop({
      charge: () => ActorResult.to(new ShipOrder(), choices.shift()!),
    });
    const receipts = [await order(), await order(), await order()];
    expect(receipts).toMatchObject([{ by: 'express' }, { by: 'shipping' }, { by: 'express' }]);
  });

  describe('without expect', () => {
    it("has its first handler's bare message as the reply", async () => {
      const { gateway, path } = await startShop();
      expect(await gateway.hub.request(new PlaceOrder())).toStrictEqual(new ChargeCard());
      expect(path()).toEqual(['orders.place']);
    });

    it('routes on what is inside an ActorResult', async () => {
      const { gateway, path } = await startShop({
        place: () => ActorResult.of(new ChargeCard()),
        ship: () => {},
      });
      expect(await gateway.hub.request(new PlaceOrder())).toBeUndefined();
      await until(() => path().includes('shipping.ship'));
    });

    it('runs to its end from a one-way message', async () => {
      const { gateway, path } = await startShop({ ship: () => {} });
      await gateway.hub.sendOneWay(new PlaceOrder());
      await until(() => path().length === 3);
      expect(path()).toEqual(['orders.place', 'payments.charge', 'shipping.ship']);
    });
  });

  describe('rejects its caller', () => {
    const noCard = () => {
      throw new RpcException({ reason: 'no card' });
    };

    it.each([
      ['throws', noCard, { reason: 'no card' }],
      ['rejects', async () => Promise.resolve().then(noCard), { reason: 'no card' }],
      ['has a bug', () => Promise.reject(new Error('private')), INTERNAL_ERROR],
      ['wraps what is no message', () => ActorResult.of({ orderId: 1 }), INTERNAL_ERROR],
    ])('when a later step %s, naming its route and node', async (_, charge, details) => {
      const { order, payments } = await startShop({ charge });
      const error = await failureOf(order());
      expect(error).toBeInstanceOf(KinoError);
      expect(error).toMatchObject({
        code: 'HANDLER_FAILED',
        route: 'payments.charge@1',
        node: payments.id,
        mayHaveRun: true,
        details,
      });
      expect(error.message).toContain('payments.charge');
      expect(error.message).toContain(payments.id);
      expect(error.message).not.toContain('private');
    });

    it('when a later step has no handler', async () => {
      const steps = { charge: () => new OrderPlaced() };
      const { order, payments } = await startShop(steps, { routeTimeoutMs: 100 });
      expect(await failureOf(order())).toMatchObject({
        code: 'NO_ROUTE',
        route: 'orders.placed@1',
        node: payments.id,
        mayHaveRun: true,
      });
    });

    it('when an output cannot be encoded', async () => {
      const charge = () => Object.assign(new ShipOrder(), { callback() {} });
      const { order, payments } = await startShop({ charge });
      expect(await failureOf(order())).toMatchObject({
        code: 'BAD_MESSAGE',
        route: 'shipping.ship@1',
        node: payments.id,
        mayHaveRun: true,
      });
    });

    it.each([
      ['nothing', undefined],
      ['a value that is no message', { orderId: 'order-1' }],
      ['an empty ActorResult', ActorResult.of()],
    ])('when it ends in %s', async (_, result) => {
      const { order, shipping } = await startShop({ ship: () => result });
      expect(await failureOf(order())).toMatchObject({
        code: 'FLOW_ENDED',
        route: 'shipping.ship@1',
        node: shipping.id,
        mayHaveRun: true,
      });
    });

    it('when it produces another version of what is expected', async () => {
      const { order, shipping } = await startShop({ ship: () => new ReceiptV2() });
      const error = await failureOf(order());
      expect(error).toMatchObject({ code: 'FLOW_ENDED', node: shipping.id });
      expect(error.message).toMatch(/shipping\.receipt@2.*shipping\.receipt@1/);
    });

    it('when it has taken maxHops steps', async () => {
      const { order, path } = await startShop({ ship: () => new ChargeCard() }, { maxHops: 6 });
      expect(await failureOf(order())).toMatchObject({ code: 'TOO_MANY_HOPS', mayHaveRun: true });
      expect(path()).toHaveLength(6);
    });
  });

  describe.each(['place', 'charge'] as const)('that has begun, and is slow to %s,', (step) => {
    it.each(['TIMEOUT', 'CANCELLED'])('runs to its end after a %s', async (code) => {
      const finish = latch();
      const { order, path, contexts } = await startShop({
        [step]: (...args: Parameters<Step>) => finish.opened.then(() => USUAL[step](...args)),
      });
      const aborter = new AbortController();
      const failure = failureOf(
        order(code === 'TIMEOUT' ? { timeoutMs: 400 } : { signal: aborter.signal }),
      );
      await until(() => path().some((pattern) => pattern.endsWith(step)));
      aborter.abort();
      expect(await failure).toMatchObject({ code, mayHaveRun: true });

      finish.open();
      await until(() => path().includes('shipping.ship'));
      expect(contexts.slice(1).map(({ signal }) => signal.aborted)).toEqual([false, false]);
    });
  });
});
