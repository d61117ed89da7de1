import { Controller, Module } from '@nestjs/common';
import {
  ActorHostInstancePolicy,
  ActorHostManager,
  ActorResult,
  create,
  KinoMessage,
  MessageHandler,
} from 'nestjs-kino';
import { expect, it } from 'vitest';
import { logs } from '../../../../support/logs.js';
import { answers, handles, onNetworks } from '../../../../support/scripted.js';
import { ask, Charge, Order, range, Receipt } from '../../../../support/traffic.js';
import { failureOf, until } from '../../../../support/waiting.js';

const charge = create(Charge, { id: 1 });
const clashes = () =>
  logs.filter((line) => line.includes('AMBIGUOUS_ROUTE') && line.includes('charge@1'));

@Controller()
class Payments {
  @MessageHandler(Charge)
  charge(_message: Charge) {
    return 'charged';
  }
}

@Controller()
class Refunds extends Payments {}

onNetworks('rivals for a unicast', (cluster) => {
  it('fail a request, a one-way message and a step of a flow, and none of them runs', async () => {
    const ran: string[] = [];
    for (const service of ['payments', 'audit']) {
      await cluster.serve(service, [handles(Charge, () => void ran.push(service))]);
    }
    const { hub } = await cluster.serve('orders', [handles(Order, () => ActorResult.of(charge))]);
    const ambiguous = {
      code: 'AMBIGUOUS_ROUTE',
      message: expect.stringContaining('"audit", "payments"'),
    };
    expect(await failureOf(hub.request(charge))).toMatchObject({ ...ambiguous, mayHaveRun: false });
    expect(await failureOf(hub.sendOneWay(charge))).toMatchObject(ambiguous);
    expect(await failureOf(hub.request(new Order(), { expect: Receipt }))).toMatchObject(ambiguous);
    await hub.request(charge, { to: 'payments' });
    expect(ran).toEqual(['payments']);
    expect(
      clashes()
        .filter((line) => line.includes('both handle'))
        .map((line) => line.slice(0, 28))
        .toSorted(),
    ).toEqual(['warn: "audit" and "payments"', 'warn: "payments" and "audit"']);
  });

  it('do not include a handler that is eventsOnly, which hears events all the same', async () => {
    const heard: number[] = [];
    await cluster.serve('payments', [Payments]);
    const audit = await cluster.serve('audit', [
      handles(Charge, ({ id }) => void heard.push(id), { eventsOnly: true }),
    ]);
    expect(new Set(await Promise.all(range(30).map(() => audit.hub.request(charge))))).toEqual(
      new Set(['charged']),
    );
    await audit.hub.emit(charge, { receipt: true });
    expect([heard, clashes()]).toEqual([[1], []]);
  });

  it('leave a request unhandled if the only handler is eventsOnly', async () => {
    const { hub } = await cluster.serve('audit', [handles(Charge, () => 1, { eventsOnly: true })], {
      routeTimeoutMs: 20,
    });
    expect(await failureOf(hub.request(charge))).toMatchObject({ code: 'NO_ROUTE' });
  });

  it('share a route that one of two has declared shared, patterns too', async () => {
    await cluster.serve('old', [handles(Charge, () => 'old'), answers('sum', () => 'old')]);
    const shared = { shared: true };
    await cluster.serve('new', [
      handles(Charge, () => 'new', shared),
      answers('sum', () => 'new', shared),
    ]);
    const client = await cluster.client();
    for (const call of [() => client.request(charge), () => ask(client, 'sum')]) {
      expect(new Set(await Promise.all(range(10).map(call)))).toEqual(new Set(['old', 'new']));
    }
    expect(clashes()).toEqual([]);
  });

  it('include two classes of one app, even if one extends the other', async () => {
    await cluster.serve('payments', [Payments, Refunds]);
    expect(await failureOf((await cluster.client()).request(charge))).toMatchObject({
      code: 'AMBIGUOUS_ROUTE',
      mayHaveRun: false,
      message: expect.stringContaining('Payments.charge, Refunds.charge'),
    });
    expect(clashes()).toEqual([
      expect.stringContaining('warn: Payments.charge and Refunds.charge'),
    ]);
  });

  it('do not include instances of one class', async () => {
    @Module({ controllers: [Payments] })
    class Again {}
    const { app, hub } = await cluster.app('payments', {
      controllers: [Payments],
      imports: [Again],
    });
    for (const _ of range(2))
      app
        .get(ActorHostManager)
        .assignActor(new Payments(), ActorHostInstancePolicy.AlwaysCreateNew);
    expect(await Promise.all(range(4).map(() => hub.request(charge)))).toEqual(
      Array(4).fill('charged'),
    );
    expect(clashes()).toEqual([]);
  });

  it('stay rivals while one of them restarts', async () => {
    class Refund {}
    KinoMessage(`refund.${cluster.options.rendezvous}`)(Refund);
    const payments = await cluster.serve('payments', [handles(Refund, () => 'refunded')]);
    await cluster.serve('audit', [handles(Refund, () => 'audited')]);
    const client = await cluster.client({ restartGraceMs: 60_000 });
    await payments.close();
    await until(() => client.nodes().length === 2);
    expect(await failureOf(client.request(new Refund()))).toMatchObject({
      code: 'AMBIGUOUS_ROUTE',
    });
  });

  it('end when one of them goes', async () => {
    await cluster.serve('payments', [Payments]);
    const audit = await cluster.serve('audit', [handles(Charge, () => 'audited')]);
    const client = await cluster.client();
    await audit.close();
    await until(() => client.nodes().length === 2);
    expect(await client.request(charge)).toBe('charged');
  });
});
