import { RpcException } from '@nestjs/microservices';
import { ActorResult, create, KinoModule } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { answering, handling, hearing } from '../../../support/handlers.js';
import { ask, Charge, Order, range, Receipt, Ship, tell } from '../../../support/traffic.js';
import { failureOf, latch, until } from '../../../support/waiting.js';
import { newNetwork, startService, builderOf } from '../nest/apps.js';
import { workers } from '../../features/threads/press.js';

const codeOf = async (call: Promise<unknown>) => (await failureOf(call)).code;
const nextTurn = () => new Promise((resolve) => setImmediate(resolve));

describe('stubs', () => {
  it('take part in a flow, with instances of the message class', async () => {
    const network = newNetwork();
    await startService(network, 'orders', [handling(Order, ({ id }) => create(Charge, { id }))]);
    await network.stub(Charge, (charge) => charge instanceof Charge && create(Receipt, charge));
    const receipt = await network.client().request(create(Order, { id: 7 }), { expect: Receipt });
    expect(receipt).toStrictEqual(create(Receipt, { id: 7 }));
  });

  it('hear events once for each service, wildcards included', async () => {
    const network = newNetwork();
    const heard: string[] = [];
    await network.stub('user.created', () => heard.push('mail'), { service: 'mail' });
    await network.stub('user.*', () => heard.push('audit'), { service: 'audit' });
    network.client().emit('user.created', {});
    await network.idle();
    expect(heard.toSorted()).toEqual(['audit', 'mail']);
  });

  it('fail as a controller does', async () => {
    const network = newNetwork();
    await network.stub('pay', () => Promise.reject(new RpcException('declined')));
    expect(await failureOf(ask(network.client(), 'pay'))).toEqual({
      status: 'error',
      message: 'declined',
    });
  });

  it.each([
    ['a pattern', 'find'],
    ['a class', Order],
  ])('of %s give way to a later one, and can be removed', async (_, route) => {
    const network = newNetwork();
    const client = network.client();
    const call = () => (route === Order ? client.request(new Order()) : ask(client, 'find'));
    await network.stub(route as string, () => 'default');
    const remove = await network.stub(route as string, () => 'special');
    expect([await call(), await call()]).toEqual(['special', 'special']);
    await remove();
    expect(await codeOf(call())).toBe('NO_ROUTE');
  });
});

describe('the record', () => {
  it('holds each message as it was sent, with its kind, sender and metadata', async () => {
    const network = newNetwork();
    const orders = handling(Order, ({ id }) =>
      ActorResult.of(ActorResult.emit(create(Ship, { id })), create(Receipt, { id })),
    );
    await startService(network, 'orders', [orders]);
    const client = network.client({ service: 'web' });
    const order = create(Order, { id: 1 });
    const metadata = { user: 'ann' };
    await client.request(order, { expect: Receipt, metadata });
    order.id = 2;
    client.broadcast({ cmd: 'flush' }, [1]);
    await network.idle();
    expect(network.sent().map(({ kind, route, service }) => [kind, route, service])).toEqual([
      ['request', 'order@1', 'web'],
      ['emit', 'ship@1', 'orders'],
      ['broadcast', '{"cmd":"flush"}', 'web'],
    ]);
    expect(network.sent(Order)).toMatchObject([{ node: client.nodeId, metadata }]);
    expect(network.sent(Order)[0]!.message).toStrictEqual(create(Order, { id: 1 }));
    expect(network.sent({ cmd: 'flush' })[0]!.message).toEqual([1]);
  });

  it('holds dead letters, until it is cleared', async () => {
    const network = newNetwork();
    await tell(network.client(), 'unheard', { id: 1 });
    await network.idle();
    expect(network.deadLetters).toMatchObject([
      { route: 'unheard', message: { id: 1 }, error: { code: 'NO_ROUTE' } },
    ]);
    network.clear();
    expect([network.sent(), network.deadLetters]).toEqual([[], []]);
  });
});

describe('idle', () => {
  it('waits for events that cause events, though nothing awaits them', async () => {
    const network = newNetwork();
    const counted: number[] = [];
    const { client } = await startService(network, 'counter', [
      hearing('count', async (n) => {
        await nextTurn();
        if (counted.push(n) < 50) client.emit('count', n + 1);
      }),
    ]);
    network.client().emit('count', 0);
    await network.idle();
    expect(counted).toEqual(range(50));
  });

  it('names the route that keeps it waiting, and resolves when that is released', async () => {
    const network = newNetwork();
    let release: (() => void) | undefined;
    await network.stub('held', (_, context) => void (release = context.hold()));
    await tell(network.client(), 'held');
    await until(() => release);
    await expect(network.idle({ timeoutMs: 20 })).rejects.toThrow(
      /not idle after 20 ms: .*stub-\S+ has 1 unfinished of "held"/,
    );
    release!();
    await network.idle();
  });

  it('waits neither for a scheduled message nor for the work of a closed app', async () => {
    const network = newNetwork();
    const stuck = hearing('stuck', () => latch().opened);
    const { app } = await startService(network, 'slow', [stuck], { gracePeriodMs: 0 });
    const { hub, client } = await startService(network, 'web');
    hub.schedule(new Order(), { delayMs: 60_000 });
    await tell(client, 'stuck');
    await app.close();
    await network.idle();
    expect(client.stats().scheduled).toBe(1);
  });
});

describe('failures', () => {
  it('cuts two services off from each other alone, until it heals', async () => {
    const network = newNetwork();
    await network.stub('ping', () => 'pong', { service: 'shop' });
    const [web, admin] = [network.client({ service: 'web' }), network.client()];
    await ask(web, 'ping');
    network.cut('web', 'shop');
    expect(await codeOf(ask(web, 'ping'))).toBe('PEER_LOST');
    expect(await ask(admin, 'ping')).toBe('pong');
    network.heal('web', 'shop');
    expect(await ask(web, 'ping')).toBe('pong');
  });

  it('cuts a service off from all others, even from a client that comes later', async () => {
    const network = newNetwork();
    await network.stub('ping', () => 'pong', { service: 'shop' });
    network.cut('shop');
    const client = network.client();
    expect(await failureOf(ask(client, 'ping'))).toMatchObject({ mayHaveRun: false });
    network.heal('shop');
    await expect.poll(() => ask(client, 'ping')).toBe('pong');
  });

  it('crashes one replica, whose idempotent work another then does', async () => {
    const network = newNetwork();
    const replica = async () => {
      const work = answering(
        'work',
        (_, { attempt }) => (attempt === 1 ? network.crash(client.nodeId) : attempt),
        { idempotent: true },
      );
      const { client } = await startService(network, 'worker', [work]);
    };
    await Promise.all([replica(), replica()]);
    expect(await ask(network.client(), 'work')).toBe(2);
  });

  it('lets a crashed stub come back', async () => {
    const network = newNetwork();
    const client = network.client();
    await network.stub('ping', () => network.crash('stub'));
    expect(await codeOf(ask(client, 'ping'))).toBe('PEER_LOST');
    await network.stub('ping', () => 'pong');
    expect(await ask(client, 'ping')).toBe('pong');
  });

  it('lists the nodes when a name is unknown', async () => {
    const network = newNetwork();
    const { client } = await startService(network, 'shop');
    expect(() => network.crash('shp')).toThrow(
      `No service or node is called "shp". There are: ${client.nodeId}.`,
    );
  });
});

it('records what worker threads send, and finds a record by the name of its route', async () => {
  const network = newNetwork();
  await network.start(
    builderOf({ imports: [KinoModule.forRoot({ service: 'press' }), workers('press')] }),
  );
  await ask(network.client(), 'start.flow');
  await network.idle();
  expect(network.sent('review@1')).toMatchObject([
    { kind: 'request', service: 'press', message: { path: ['thread'] } },
  ]);
});

it('heals a cut whose nodes have crashed', async () => {
  const network = newNetwork();
  await network.stub('ping', () => 'pong');
  network.cut('stub');
  network.crash('stub');
  network.heal('stub');
  await network.stub('ping', () => 'back');
  expect(await ask(network.client(), 'ping')).toBe('back');
});

it('has a wildcard stub answer requests', async () => {
  const network = newNetwork();
  await network.stub('math.*', (_, context) => context.getPattern());
  expect(await ask(network.client(), 'math.sum')).toBe('math.sum');
});
