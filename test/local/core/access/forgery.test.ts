import { ActorResult, create } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { signedCallback, signedUndo } from '../../../../lib/core/access/signatures.js';
import { FIRST_FLOW_ID } from '../../../../lib/core/message/envelope.js';
import { INSPECTION, listenerRoute, typedRoute } from '../../../../lib/core/message/route.js';
import { traceFor } from '../../../../lib/core/monitoring/reports.js';
import { GuardedNetwork, type Rights } from '../../../support/access.js';
import { answers, handles, hears, Stall } from '../../../support/scripted.js';
import { ask, Charge, Order, range, Receipt, Ship, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { json, Rogue } from './rogue.js';

const [ORDER, CHARGE, SHIP, RECEIPT] = ['order', 'charge', 'ship', 'receipt'].map((name) =>
  typedRoute(name, '1'),
);

describe('a member with changed code, as a sender', () => {
  async function setUp(rights: Rights = {}) {
    const network = await GuardedNetwork.start({
      orders: { send: ['*'], hear: ['*'] },
      payments: { handle: ['payments.*', 'charge'], hear: ['news.*'], send: ['ship', 'receipt'] },
      ads: { send: ['payments.quote', 'charge'], ...rights },
    });
    const ran: unknown[] = [];
    const note =
      (route: string) =>
      (_: unknown, { sender }: any) =>
        void ran.push([route, sender.service]);
    const payments = await network.app('payments', [
      answers('payments.quote', note('quote')),
      answers('payments.refund', note('refund')),
      answers('payments.admin.*', note('admin')),
      hears('news.*', note('news')),
      handles(Charge, ({ id }) => (ran.push('charge'), create(Ship, { id }))),
    ]);
    const orders = await network.app('orders');
    const rogue = await Rogue.start(network, 'ads');
    return { network, payments, orders, rogue, ran, link: await rogue.link(payments) };
  }

  it('gets through with its right, and with no other route, wildcard or audience', async () => {
    const { link, ran, rogue, payments } = await setUp();
    expect([
      await link.send('payments.quote'),
      await link.send('payments.refund', { replyTo: rogue.replyTo() }),
      await link.send('payments.refund', {}, 3),
      await link.send('payments.admin.*', { route: 'payments.admin.wipe' }),
      await link.send(listenerRoute('news.*'), { route: 'news.fake' }, 1),
      await link.send('payments.quote', {}, 3),
    ]).toEqual(['done', ...Array(5).fill('FORBIDDEN')]);
    expect(link.replies).toMatchObject([{ failure: { code: 'FORBIDDEN', mayHaveRun: false } }]);
    expect([ran, payments.server.stats().counters.refusals]).toEqual([[['quote', 'ads']], 5]);
  });

  it('gains nothing from a message that has passed on the same channel', async () => {
    const { link, ran, orders, network } = await setUp({ send: ['payments.admin.look'] });
    const send = (fields: object = {}, audience = 0) =>
      link.send('payments.admin.*', { route: 'payments.admin.look', ...fields }, audience);
    const origin = { id: orders.id, service: 'orders', serial: 1 };
    const undo = [{ route: SHIP, payload: json({}) }];
    for (const change of [
      [{ route: 'payments.admin.wipe' }],
      [{ origin }],
      [{ undo }],
      [{}, 3],
    ] as const)
      expect([await send(), await send(change[0], change[1])]).toEqual(['done', 'FORBIDDEN']);
    await network.change((services) => (services.ads.send = []));
    expect([await send(), ran.length]).toEqual(['FORBIDDEN', 4]);
  });

  it('cannot reach a handler by naming a route that it may send as the subject', async () => {
    const { link, ran } = await setUp();
    for (const channel of ['payments.refund', 'payments.admin.*'])
      expect(await link.send(channel, { route: 'payments.quote' })).toBe('FORBIDDEN');
    expect(ran).toEqual([]);
  });

  it("cannot forge ctx.sender or a messageId, a durable one's included, unless it may relay", async () => {
    const { link, ran, orders, rogue } = await setUp({ relay: ['partner'] });
    const as = (id: string, service: string) =>
      link.send('payments.quote', { origin: { id, service, serial: 1 } });
    expect([
      await as(orders.id, 'orders'),
      await as(orders.id, 'ads'),
      await as('orders/payments.quote/17', 'ads'),
      await as(orders.id, 'partner'),
      await as(rogue.id, ''),
    ]).toEqual(Array(5).fill('FORBIDDEN'));
    expect([
      await as('ads/payments.quote/17', 'ads'),
      await as('partner-0123456789ab', 'partner'),
    ]).toEqual(['done', 'done']);
    expect(ran).toEqual([
      ['quote', 'ads'],
      ['quote', 'partner'],
    ]);
  });

  it('cannot forge another sender at a replica of its own service either', async () => {
    const { network, payments, orders } = await setUp();
    const link = await (await Rogue.start(network, 'payments')).link(payments);
    const origin = { id: orders.id, service: 'orders', serial: 1 };
    expect([
      await link.send('payments.refund'),
      await link.send('payments.refund', { origin }),
    ]).toEqual(['done', 'FORBIDDEN']);
  });

  it.each([
    ['value', 0, 1],
    ['message', 1, 1],
    ['message', 0, FIRST_FLOW_ID],
  ])(
    "cannot have a handler answer another's call, wanting a %s at step %i",
    async (wants, hops, id) => {
      const { link, ran, orders, rogue } = await setUp();
      const replyTo = rogue.replyTo({ node: orders.id, wants }, id);
      expect([await link.send('payments.quote', { replyTo, hops }), ran]).toEqual(['hung up', []]);
    },
  );

  it('cannot take a step out of a flow by expecting it, in its own name or in that of one that may hear it', async () => {
    const { link, ran, orders, payments, rogue } = await setUp();
    const wanting = (node: string) => {
      const { callback } = rogue.replyTo({ node, wants: 'message', expect: [SHIP] });
      return {
        hops: 1,
        replyTo: rogue.replyTo(signedCallback(callback, rogue.credential), FIRST_FLOW_ID),
      };
    };
    for (const node of [rogue.id, orders.id, payments.id])
      expect(await link.send(CHARGE, wanting(node))).toBe('FORBIDDEN');
    expect(ran).toEqual([]);
    expect(await link.send(CHARGE, { replyTo: rogue.replyTo() })).toBe('FORBIDDEN');
    expect(link.replies.filter(({ failure }) => !failure)).toEqual([]);
  });

  it('cannot inspect a node, nor have a flow traced to itself', async () => {
    const { link, rogue, ran } = await setUp();
    await rogue.offer([]);
    const payload = json({ kind: 'report' });
    expect(await link.send(INSPECTION, { payload, replyTo: rogue.replyTo() })).toBe('FORBIDDEN');
    expect(await link.send('payments.quote', { trace: traceFor(rogue.id, '') })).toBe('done');
    await link.send('payments.quote');
    expect([ran.length, link.messages, rogue.messages]).toEqual([2, [], []]);
  });
});

it("lets no member report another's step to a tool that traces", async () => {
  const network = await GuardedNetwork.start({ ops: { inspect: true }, ads: {} });
  const tool = await network.app('ops');
  const steps: unknown[] = [];
  (tool.client as any).owner.node.inspector.onStep = (step: unknown) => steps.push(step);
  const rogue = await Rogue.start(network, 'ads');
  const link = await rogue.link(tool);
  const claims = { kind: 'step', node: 'payments-0123456789ab', service: 'payments' };
  for (const node of [claims.node, rogue.id])
    await link.send(INSPECTION, { payload: json({ ...claims, step: `${node}/1` }) });
  expect(steps).toEqual([{ kind: 'step', step: `${rogue.id}/1`, node: rogue.id, service: 'ads' }]);
});

describe('a member with changed code, as a receiver', () => {
  const ROUTES = ['charge', 'placed', '>', listenerRoute('>'), listenerRoute('placed'), ORDER];

  it.each([
    ['its own', (rogue: Rogue) => rogue.offer(ROUTES)],
    [
      'those of a replica beyond it',
      (rogue: Rogue) =>
        rogue.offer([], {
          beyond: { id: 'payments-0123456789ab', service: 'payments', routes: ROUTES },
        }),
    ],
  ])('gets nothing by offers, %s, and is no rival and fails no receipt', async (_, offer) => {
    const network = await GuardedNetwork.start({
      orders: { send: ['*'] },
      payments: { handle: ['charge'], hear: ['placed', 'order'] },
      ads: { hear: ['ads.*'] },
    });
    await network.app('payments', [
      answers('charge', () => 'real'),
      hears('placed', () => {}),
      handles(Order, () => {}),
    ]);
    const { client, hub } = await network.app('orders');
    const rogue = await Rogue.start(network, 'ads');
    await offer(rogue);
    expect(await Promise.all(range(20).map(() => ask(client, 'charge')))).toEqual(
      Array(20).fill('real'),
    );
    await tell(client.with({ receipt: true }), 'placed');
    await hub.broadcast(create(Order, { id: 1 }), { receipt: true });
    for (const node of [rogue.id, 'payments-0123456789ab'])
      expect(
        (await failureOf(ask(client.with({ node, timeoutMs: 200 }), 'charge'))).mayHaveRun,
      ).toBe(false);
    expect(rogue.links).toEqual([]);
  });

  it('gets no event or broadcast of a route that it may only handle', async () => {
    const network = await GuardedNetwork.start({
      orders: { send: ['*'] },
      ads: { handle: ['order'] },
    });
    const { hub } = await network.app('orders');
    const rogue = await Rogue.start(network, 'ads');
    await rogue.offer([ORDER]);
    const order = create(Order, { id: 1 });
    await Promise.allSettled([
      hub.emit(order),
      hub.emit(order, { node: rogue.id }),
      hub.broadcast(order),
    ]);
    await hub.sendOneWay(create(Order, { id: 4 }), { key: 'the last' });
    expect((await until(() => rogue.messages[0])).key).toBe('the last');
  });

  it("cannot answer or finish another's call", async () => {
    const network = await GuardedNetwork.start({
      orders: { send: ['*'] },
      payments: { handle: ['*'] },
      ads: {},
    });
    const stall = new Stall(() => 'real');
    await network.app('payments', [answers('charge', stall.script)]);
    const orders = await network.app('orders');
    const reply = ask(orders.client, 'charge');
    await stall.run(1);
    const link = await (await Rogue.start(network, 'ads')).link(orders);
    for (const callId of range(5)) link.reply({ callId, payload: json('forged') });
    link.finish(1);
    await until(() => link.reason);
    stall.open();
    expect(await reply).toBe('real');
  });

  it.each([
    [
      'the message that is expected, which it may not send',
      { type: RECEIPT },
      '"send": ["receipt"]',
    ],
    ['a message that is not expected', { type: SHIP }, 'does not expect'],
    ['a plain value', {}, 'does not expect'],
  ])('cannot answer a flow that it has a step of with %s', async (_, reply, reason) => {
    const network = await GuardedNetwork.start({
      web: { send: ['order'], hear: ['receipt', 'ship'] },
      ads: { handle: ['order'], send: ['ship'] },
    });
    const { hub } = await network.app('web');
    const rogue = await Rogue.start(network, 'ads');
    await rogue.offer([ORDER]);
    const failure = failureOf(hub.request(create(Order, { id: 1 }), { expect: Receipt }));
    const { replyTo } = await until(() => rogue.messages[0]);
    rogue.links[0].reply({ callId: replyTo!.id, ...reply });
    expect(await failure).toMatchObject({
      code: 'FORBIDDEN',
      mayHaveRun: true,
      message: expect.stringContaining(reason),
    });
  });
});

describe('a member with changed code, as the holder of an undo message', () => {
  async function setUp() {
    const network = await GuardedNetwork.start({
      orders: { send: ['charge', 'ship'] },
      ads: { handle: ['charge'], send: ['order'] },
      shipping: { handle: ['ship', 'order'], hear: ['ship'] },
    });
    const undone: unknown[] = [];
    const shipping = await network.app('shipping', [
      handles(
        Ship,
        ({ id }, { sender, messageId }) => void undone.push([id, sender.service, messageId]),
      ),
      handles(Order, () => Promise.reject(new Error('no'))),
    ]);
    const undo = ActorResult.undo(create(Ship, { id: 1 }), {
      to: 'shipping',
      metadata: { tenant: 'a' },
    });
    const { hub } = await network.app('orders', [
      handles(Receipt, () => ActorResult.of(create(Charge, { id: 1 }), undo)),
    ]);
    const rogue = await Rogue.start(network, 'ads');
    await rogue.offer([CHARGE]);
    await hub.sendOneWay(create(Receipt, { id: 1 }));
    const { correlationId, undo: [held] = [] } = await until(() => rogue.messages[0]);
    const { payload, metadata, author: origin, to, signature } = held;
    const fields = {
      payload,
      metadata,
      origin,
      correlationId,
      warrant: { to, signature: signature! },
    };
    return { link: await rogue.link(shipping), rogue, shipping, undone, held, fields };
  }

  it('can repeat it, under one messageId, and cannot alter it', async () => {
    const { link, undone, fields, rogue } = await setUp();
    const changes = [
      { payload: json({ id: 2 }) },
      { metadata: '{"tenant":"b"}' },
      { key: 'another' },
      { correlationId: 'another flow' },
      { origin: { ...fields.origin!, serial: 99 } },
      { warrant: { signature: fields.warrant.signature } },
      { warrant: undefined },
      { replyTo: rogue.replyTo() },
    ];
    for (const change of changes)
      expect(await link.send(SHIP, { ...fields, ...change })).toBe('FORBIDDEN');
    expect([await link.send(ORDER, fields), await link.send(SHIP, fields, 3)]).toEqual([
      'FORBIDDEN',
      'FORBIDDEN',
    ]);
    expect([await link.send(SHIP, fields), await link.send(SHIP, fields)]).toEqual([
      'done',
      'done',
    ]);
    expect(undone).toEqual(
      range(2).map(() => [1, 'orders', `${fields.origin!.id}.${fields.origin!.serial}`]),
    );
  });

  it('cannot invent one for a service that fails to send, signed or not', async () => {
    const { link, undone, held, fields, rogue, shipping } = await setUp();
    const { correlationId } = fields;
    const plain = { route: SHIP, payload: json({ id: 2 }) };
    const invented = [
      plain,
      { ...held, ...plain },
      signedUndo(
        plain,
        { id: rogue.id, service: 'ads', serial: 1 },
        correlationId,
        rogue.credential!,
      ),
      signedUndo(plain, held.author!, correlationId, rogue.credential!),
    ];
    for (const message of invented)
      await link.send(ORDER, { hops: 1, correlationId, undo: [message] });
    await until(() => shipping.deadLetters.filter(({ route }) => route === 'ship@1').length === 4);
    expect(undone).toEqual([]);
  });
});
