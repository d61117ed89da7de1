import { RpcException } from '@nestjs/microservices';
import { ActorResult, create } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { completionOf } from '../../../../support/replies.js';
import { handles, hears, onNetworks, recorded, Stall } from '../../../../support/scripted.js';
import { Charge, Order, roundTrip, tell } from '../../../../support/traffic.js';
import { failureOf, until } from '../../../../support/waiting.js';

const refuse = () => Promise.reject(new RpcException('no'));

onNetworks('an event for one service or node', (cluster) => {
  it('fails, naming it, if it is down', async () => {
    await cluster.serve('audit', [hears('news', () => {})]);
    const client = await cluster.client({ routeTimeoutMs: 50 });
    const letters = recorded(client, 'deadLetter');
    expect(await failureOf(tell(client.with({ to: 'mail' }), 'news'))).toMatchObject({
      code: 'NO_ROUTE',
      message: 'Nothing in "mail" listens to "news".',
      mayHaveRun: false,
    });
    const { message } = await failureOf(tell(client.with({ node: 'mail-1' }), 'news'));
    expect(message).toBe('Nothing on node mail-1 listens to "news".');
    expect(letters).toMatchObject([{ service: 'mail' }, { route: 'news' }]);
  });

  it('waits for it to start, and completes without waiting for its handler', async () => {
    const stall = new Stall();
    const telling = tell(await cluster.client({ to: 'mail', routeTimeoutMs: 60_000 }), 'news', 1);
    const mail = await cluster.serve('mail', [hears('news', stall.script)]);
    await telling;
    expect(mail.server.stats().inbox.messages).toBe(1);
  });
});

onNetworks(
  'an event for a service that is cut off',
  (cluster) => {
    it('fails, though its link was open', async () => {
      const mail = await cluster.serve('mail', [hears('news', () => {})]);
      const client = await cluster.client({ to: 'mail', peerTimeoutMs: 200 });
      await tell(client, 'news');
      cluster.network!.cut(client.nodeId, mail.id);
      expect(await failureOf(tell(client, 'news'))).toMatchObject({
        code: 'PEER_LOST',
        node: mail.id,
      });
    });
  },
  ['memory'],
);

onNetworks('an event with a receipt', (cluster) => {
  it.each(['emit', 'broadcast'] as const)(
    'completes when every listener has finished its %s',
    async (how) => {
      const [mail, audit] = [new Stall(), new Stall()];
      const first = await cluster.serve('mail', [hears('news', mail.script)]);
      await cluster.serve('audit', [hears('news', audit.script)]);
      const client = await cluster.client({ receipt: true });
      let isComplete = false;
      const telling = completionOf(client[how]('news', 1)).then(() => (isComplete = true));
      (await mail.run(1)).finish();
      await audit.run(1);
      await roundTrip(client, first);
      expect(isComplete).toBe(false);
      audit.open();
      await telling;
    },
  );

  it('fails, naming the service, if one listener fails', async () => {
    await cluster.serve('mail', [handles(Order, () => {})]);
    const audit = await cluster.serve('audit', [handles(Order, refuse)]);
    const { hub } = await cluster.serve('orders');
    expect(await failureOf(hub.emit(new Order(), { receipt: true }))).toMatchObject({
      code: 'HANDLER_FAILED',
      node: audit.id,
      mayHaveRun: true,
      message: expect.stringContaining('"audit" did not handle "order@1"'),
    });
  });

  it('fails if nobody listens', async () => {
    const client = await cluster.client({ receipt: true });
    expect(await failureOf(tell(client, 'news'))).toMatchObject({
      code: 'NO_ROUTE',
      mayHaveRun: false,
    });
  });

  it.each([
    ['its listener shuts down with the handler still running', 'CLOSED'],
    ['its sender shuts down first', 'CLOSED'],
    ['its deadline passes', 'TIMEOUT'],
  ])('fails if %s', async (what, code) => {
    const stall = new Stall();
    const mail = await cluster.serve('mail', [hears('news', stall.script)]);
    const client = await cluster.client({ receipt: true });
    await roundTrip(client, mail);
    const failure = failureOf(
      tell(client.with({ timeoutMs: code === 'TIMEOUT' ? 500 : Infinity }), 'news'),
    );
    await stall.run(1);
    await roundTrip(client, mail);
    if (code === 'CLOSED') await (what.includes('listener') ? mail : client).close();
    expect(await failure).toMatchObject({ code, mayHaveRun: true });
  });

  it('is refused where nobody could wait for it', () => {
    expect(() => ActorResult.emit(new Order(), { receipt: true } as object)).toThrow(
      'Unknown key "receipt"',
    );
  });
});

onNetworks('a dead letter', (cluster) => {
  it('has the ids and the metadata that its handler saw, and the service that missed it', async () => {
    const seen: object[] = [];
    const audit = await cluster.serve('audit', [
      handles(Charge, (_, context) => {
        const { messageId, correlationId } = context;
        seen.push({ messageId, correlationId, metadata: context.getMetadata() });
        return refuse();
      }),
    ]);
    const { hub, id } = await cluster.serve('orders', [
      handles(Order, () => ActorResult.emit(create(Charge, { id: 7 }))),
    ]);
    await hub.sendOneWay(new Order(), { metadata: { tenant: 'acme' } });
    const letter = await until(() => audit.deadLetters[0]);
    expect(seen).toEqual([
      { messageId: `${id}.2`, correlationId: `${id}.1`, metadata: { tenant: 'acme' } },
    ]);
    expect(letter).toMatchObject({ ...seen[0], service: 'audit', message: { id: 7 } });
  });

  it('has them for a message that could not be encoded', async () => {
    const { client, deadLetters, id } = await cluster.serve('orders');
    await failureOf(tell(client.with({ to: 'mail', metadata: { tenant: 'acme' } }), 'news', 1n));
    expect(deadLetters).toMatchObject([
      { messageId: `${id}.1`, service: 'mail', metadata: { tenant: 'acme' }, message: 1n },
    ]);
  });
});
