import { create, KinoBridgeModule } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { compile } from '../../../support/cluster.js';
import { completionOf } from '../../../support/replies.js';
import { answers, handles, hears } from '../../../support/scripted.js';
import { ask, Charge, Order, range, Ship, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { bridgedRoutes, hearsOf, startBridge, startBridges, useNetwork } from './networks.js';

const [back, front] = [useNetwork('back'), useNetwork('front')];
const NO_ROUTE = { code: 'NO_ROUTE', mayHaveRun: false };
const impatient = { routeTimeoutMs: 100 };

const saying = (reply: unknown, ...patterns: string[]) =>
  patterns.map((pattern) => answers(pattern, () => reply));

describe('what crosses a bridge', () => {
  it('is the listed names, prefixes and message classes, and nothing else', async () => {
    const hidden = ['orders', 'ordersX', 'stock.level.all', 'admin.orders.find'];
    const service = await back.app('orders', [
      ...saying('back', 'orders.find', 'orders.lines.add', 'stock.level', ...hidden),
      ...[Order, Charge, Ship].map((type) => handles<object>(type, () => 'back')),
      answers('orders.local', () => 'back', { local: true }),
    ]);
    const vault = await back.app('vault', saying('vault', 'vault.open'));
    await startBridge(back, front, ['orders.*', 'stock.level', Order, 'charge']);
    const caller = await front.app('web', [], impatient);
    await hearsOf(caller, service);
    const { client, hub } = caller;

    const patterns = ['orders.find', 'orders.lines.add', 'stock.level'];
    expect(bridgedRoutes(caller)).toEqual(['charge@1', 'order@1', ...patterns]);
    expect(client.nodes().map(({ id }) => id)).not.toContain(vault.id);
    for (const pattern of patterns) expect(await ask(client, pattern)).toBe('back');
    expect(await hub.request(create(Charge, { id: 1 }))).toBe('back');

    const refused = [
      ...[...hidden, 'orders.local'].map((pattern) => ask(client, pattern)),
      ask(client.with({ node: service.id }), 'ordersX'),
      ask(client.with({ to: 'vault' }), 'vault.open'),
      hub.request(create(Ship, { id: 1 })),
    ];
    expect(await Promise.all(refused.map(failureOf))).toMatchObject(refused.map(() => NO_ROUTE));
  });

  it('goes one way only', async () => {
    const service = await back.app('orders', saying('back', 'orders.find'), impatient);
    const caller = await front.app('web', saying('front', 'orders.notify'));
    await startBridge(back, front, ['orders.*']);
    expect(await ask(caller.client, 'orders.find')).toBe('back');

    expect(await failureOf(ask(service.client, 'orders.notify'))).toMatchObject(NO_ROUTE);
    expect(service.client.nodes().map((node) => node.service)).toEqual(['orders', 'bridge']);
  });

  it('includes no unlisted event, even for an observer of everything', async () => {
    const heard: unknown[] = [];
    const service = await back.app('audit', [
      hears('orders.placed', (data) => heard.push(data)),
      hears('users.joined', (data) => heard.push(data)),
    ]);
    const observing = service.hub.observe('>').subscribe((data) => heard.push(`saw ${data}`));
    await startBridge(back, front, ['orders.*']);
    const caller = await front.app('web');
    await hearsOf(caller, service);

    await tell(caller.client, 'users.joined', 'emitted');
    await completionOf(caller.client.broadcast('users.joined', 'broadcast'));
    await tell(caller.client, 'orders.placed', 'listed');
    await until(() => heard.includes('listed'));
    observing.unsubscribe();
    expect(heard.filter((data) => data !== 'saw listed')).toEqual(['listed']);
    expect(caller.deadLetters.map(({ route }) => route)).toEqual(['users.joined', 'users.joined']);
  });

  it('follows the far handlers as they come and go', async () => {
    await startBridge(back, front, ['orders.*']);
    const caller = await front.app('web');
    const early = ask(caller.client, 'orders.find');
    const service = await back.app('orders', saying('back', 'orders.find'));
    expect(await early).toBe('back');

    await service.close();
    await until(() => bridgedRoutes(caller).length === 0);
  });

  it("does not include a secret: one network's does not open the other", async () => {
    const { secret } = front.side();
    await back.app('orders', saying('back', 'orders.find'));
    await startBridge(back, front, ['orders.*']);
    const { client } = await back.app('visitor', [], { secret, ...impatient });
    expect(await failureOf(ask(client, 'orders.find'))).toMatchObject({ code: 'UNAVAILABLE' });
  });
});

describe('the choice of a handler', () => {
  const askMany = (...call: Parameters<typeof ask>) =>
    Promise.all(range(20).map(() => ask(...call)));

  it("prefers a network's own, and turns to the far one when that has gone", async () => {
    const far = await back.app('orders', saying('back', 'orders.find'));
    const own = await front.app('orders', saying('front', 'orders.find'));
    await startBridge(back, front, ['orders.*']);
    const caller = await front.app('web');
    await hearsOf(caller, far, own);

    expect(await askMany(caller.client, 'orders.find')).toEqual(Array(20).fill('front'));
    await own.close();
    expect(await askMany(caller.client, 'orders.find')).toEqual(Array(20).fill('back'));
  });

  it('follows `to`, `node` and `key`, and never guesses between two far services', async () => {
    const start = (service: string, name: string) => back.app(service, saying(name, 'find'));
    const far = [await start('orders', 'a'), await start('orders', 'b'), await start('users', 'c')];
    await startBridge(back, front, ['find']);
    await startBridge(back, front, ['find']);
    const caller = await front.app('web');
    await hearsOf(caller, ...far);
    const repliers = async (options: object) =>
      [...new Set(await askMany(caller.client.with(options), 'find'))].toSorted().join();

    expect(await failureOf(ask(caller.client, 'find'))).toMatchObject({ code: 'AMBIGUOUS_ROUTE' });
    expect(await repliers({ to: 'users' })).toBe('c');
    expect(await repliers({ to: 'orders' })).toBe('a,b');
    expect(await repliers({ node: far[1]!.id })).toBe('b');

    const keys = range(30).map((key) => ({ to: 'orders', key: `key${key}` }));
    const owners = await Promise.all(keys.map(repliers));
    expect(new Set(owners)).toEqual(new Set(['a', 'b']));
    const atHome = keys.map((options) => ask(far[2]!.client.with(options), 'find'));
    expect(await Promise.all(atHome)).toEqual(owners);
  });
});

describe('the options of a bridge', () => {
  it.each([
    [{ routes: [] }, /routes" must be a list of routes/],
    [{ routes: [''] }, /routes" must be a list of names/],
    [{ routes: undefined }, /needs "from", "to" and "routes"/],
    [{ from: {} }, /from" needs "rendezvous"/],
    [{ to: { rendezvous: undefined } }, /"rendezvous" is present but has no value/],
    [{ route: ['a'] }, /Unknown key "route"/],
  ])('refuse %o', async (wrong, message) => {
    const options = { from: back.side(), to: front.side(), routes: ['a'], ...wrong };
    await expect(startBridges(options as never)).rejects.toThrow(message);
  });

  it('may come from a factory', async () => {
    const useFactory = async () => ({ from: back.side(), to: front.side(), routes: ['find'] });
    const imports = [KinoBridgeModule.forRootAsync({ useFactory })];
    await closeLater(await compile({ imports })).init();
    await back.app('orders', saying('back', 'find'));
    expect(await ask((await front.app('web')).client, 'find')).toBe('back');
  });
});
