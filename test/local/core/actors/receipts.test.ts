import { RpcException } from '@nestjs/microservices';
import { create, type HandlerOptions, type KinoContext } from 'nestjs-kino';
import { concat, from, of } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { handles, onNetworks, Stall } from '../../../support/scripted.js';
import { Charge, Order, range, roundTrip } from '../../../support/traffic.js';
import { failureOf, latch, until } from '../../../support/waiting.js';
import { isKnown, order } from './orders.js';

type Script = (message: Order, context: KinoContext) => unknown;

onNetworks('a receipt', (cluster) => {
  describe.each(['local', 'remote'])('from a %s handler', (where) => {
    async function shopWith(script: Script, options?: HandlerOptions) {
      const controllers = [handles(Order, script, options)];
      const shop = await cluster.serve('shop', controllers, { gracePeriodMs: 10_000 });
      const sender = where === 'local' ? shop : await cluster.serve('till');
      const receipts: number[] = [];
      const send = async (id: number, timeoutMs?: number) => {
        const result = await sender.hub.sendOneWay(order(id), { receipt: true, timeoutMs });
        receipts.push(id);
        return result;
      };
      /** The receipts that have come, once all that could come has. */
      const settled = () => roundTrip(sender.client, shop).then(() => receipts);
      return { shop, sender, send, settled };
    }

    it.each<[string, (done: Promise<void>) => Script]>([
      ['promise', (done) => () => done.then(() => 'ignored')],
      ['Observable', (done) => () => concat(of('ignored'), from(done))],
      ['hold', (done) => (_, context) => void done.then(context.hold())],
    ])("comes when the handler's %s has ended, with no value", async (_, scriptUntil) => {
      const { open, opened } = latch();
      const { sender, send, settled } = await shopWith(scriptUntil(opened));
      const sending = send(1);
      const early = [...(await settled())];
      open();
      expect(early).toEqual([]);
      expect(await sending).toBeUndefined();
      expect(sender.server.stats().pendingCalls).toBe(0);
    });

    it('is for the first step of a flow alone', async () => {
      const bank = new Stall();
      await cluster.serve('bank', [handles(Charge, bank.script)]);
      const { send } = await shopWith(({ id }) => create(Charge, { id }));
      await send(1);
      expect((await bank.run(1)).data).toEqual({ id: 1 });
    });

    it('is refused when the handler fails, which is one dead letter', async () => {
      const { shop, sender, send } = await shopWith(() => Promise.reject(new RpcException('no')));
      expect(await failureOf(send(1))).toMatchObject({
        code: 'HANDLER_FAILED',
        node: shop.id,
        mayHaveRun: true,
        details: { message: 'no' },
      });
      expect([...new Set([...shop.deadLetters, ...sender.deadLetters])]).toMatchObject([
        { route: 'order@1', message: order(1) },
      ]);
    });

    it('is refused at its deadline', async () => {
      const stall = new Stall();
      const { send } = await shopWith(stall.script);
      expect((await failureOf(send(1, 20))).code).toBe('TIMEOUT');
    });

    it('waits for room in its channel, and comes for each message as that finishes', async () => {
      const stall = new Stall();
      const { send, settled } = await shopWith(stall.script, { threshold: { messages: 2 } });
      const sendings = range(4).map((id) => send(id));
      (await stall.run(2)).finish();
      await stall.run(3);
      expect(await settled()).toEqual([1]);
      expect(stall.runs).toHaveLength(3);
      stall.open();
      await Promise.all(sendings);
    });

    it('comes from a handler that finishes while its app shuts down', async () => {
      const stall = new Stall();
      const { shop, sender, send } = await shopWith(stall.script);
      const sending = send(1);
      await stall.run(1);
      const closing = shop.close();
      await until(() => !isKnown(sender.client, 'order@1'));
      stall.open();
      await Promise.all([sending, closing]);
      expect(sender.deadLetters).toEqual([]);
    });
  });

  it('is refused when there is no handler', async () => {
    const client = await cluster.client({ routeTimeoutMs: 10 });
    expect(await failureOf(client.sendOneWay(order(1), { receipt: true }))).toMatchObject({
      code: 'NO_ROUTE',
      mayHaveRun: false,
    });
  });

  it.each(['running', 'held'])(
    'is refused when shutdown gives up on a message that is %s',
    async (state) => {
      const stall = new Stall();
      const holding: Script = (_, context) => void context.hold();
      const shop = await cluster.serve('shop', [
        handles(Order, state === 'held' ? holding : stall.script),
      ]);
      const client = await cluster.client();
      const sending = failureOf(client.sendOneWay(order(1), { receipt: true }));
      await roundTrip(client, shop);
      await shop.close();
      expect(await sending).toMatchObject({ code: 'CLOSED', mayHaveRun: true });
    },
  );
});
