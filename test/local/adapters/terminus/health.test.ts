import { Controller, Get } from '@nestjs/common';
import { HealthCheck, HealthCheckService, TerminusModule } from '@nestjs/terminus';
import type { KinoOptions } from 'nestjs-kino';
import { KinoHealthIndicator, type KinoHealthOptions } from 'nestjs-kino/terminus';
import { expect, it } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { startApp, startRendezvous } from '../../../support/cluster.js';
import { answering } from '../../../support/handlers.js';
import { ask, Order } from '../../../support/traffic.js';
import { builderOf, newNetwork, startHybrid } from '../nest/apps.js';

async function startChecked(options: KinoOptions, required: KinoHealthOptions) {
  @Controller()
  class HealthController {
    constructor(
      private readonly health: HealthCheckService,
      private readonly kino: KinoHealthIndicator,
    ) {}

    @Get()
    @HealthCheck()
    check() {
      return this.health.check([() => this.kino.check('kino', required)]);
    }
  }
  const { http, client } = await startHybrid({
    options,
    imports: [TerminusModule],
    providers: [KinoHealthIndicator],
    controllers: [HealthController],
  });
  const health = () => http().then(({ status, body }) => [status, body.details.kino]);
  return { client, health };
}

const UP = [200, { status: 'up', rendezvous: 'connected' }];
const missing = (routes: string[], rendezvous = 'connected') => [
  503,
  {
    status: 'down',
    message: `No handler for ${routes.join(', ')}.`,
    missingRoutes: routes,
    rendezvous,
  },
];

it('names each required route that has no handler, as handlers come and go', async () => {
  const network = newNetwork();
  const { health } = await startChecked(network.options(), { routes: [Order, { cmd: 'sum' }] });
  expect(await health()).toEqual(missing(['order@1', '{"cmd":"sum"}']));
  await network.stub(Order, () => {}, { service: 'orders' });
  expect(await health()).toEqual(missing(['{"cmd":"sum"}']));
  await network.stub({ cmd: 'sum' }, () => {});
  expect(await health()).toEqual(UP);
  network.crash('orders');
  await expect.poll(health).toEqual(missing(['order@1']));
});

it('is down while the node drains', async () => {
  const { client, health } = await startChecked(newNetwork().options(), {});
  expect(await health()).toEqual(UP);
  await client.drain();
  expect(await health()).toEqual([
    503,
    { status: 'down', message: 'The node is draining.', draining: true },
  ]);
});

it('stays up through an outage of the rendezvous, until the handler goes too', async () => {
  const { address: rendezvous, close } = closeLater(await startRendezvous());
  const math = closeLater(
    await startApp({
      options: { rendezvous, service: 'math' },
      controllers: [answering('sum', () => 3)],
    }),
  );
  const { client, health } = await startChecked({ rendezvous }, { routes: ['sum'] });
  await client.waitForRoutes(['sum']);
  await close();
  await expect.poll(health).toEqual([200, { status: 'up', rendezvous: 'unreachable' }]);
  expect(await ask(client, 'sum')).toBe(3);
  await math.close();
  await expect.poll(health).toEqual(missing(['sum'], 'unreachable'));
});

it('is up in a network of one', async () => {
  const { health } = await startChecked({}, {});
  expect(await health()).toEqual([200, { status: 'up' }]);
});

it('asks a drop-in client about its own service, and says so if it has no client', async () => {
  const network = newNetwork();
  await network.stub('sum', () => 3, { service: 'math' });
  const module = await builderOf({
    imports: [TerminusModule],
    providers: [KinoHealthIndicator],
  }).compile();
  const indicator = module.get(KinoHealthIndicator);
  const check = (to: string) =>
    indicator.check('kino', { routes: ['sum'], client: network.client({ to }) });
  expect(await check('math')).toEqual({ kino: UP[1] });
  expect(await check('other')).toEqual({ kino: missing(['sum'])[1] });
  await expect(indicator.check('kino')).rejects.toThrow('needs KinoModule, or a ClientKino');
});

it('is down while the service that a client sends to is absent, with no routes named', async () => {
  const network = newNetwork();
  await network.stub('find', () => 1, { service: 'users' });
  const { health } = await startChecked(network.options(), {
    client: network.client({ to: 'math' }),
  });
  const absent = [
    503,
    {
      status: 'down',
      message: '"math" is absent, or handles nothing.',
      missingTarget: 'math',
      rendezvous: 'connected',
    },
  ];
  expect(await health()).toEqual(absent);
  await network.stub('sum', () => 3, { service: 'math' });
  await expect.poll(health).toEqual(UP);
  network.crash('math');
  await expect.poll(health).toEqual(absent);
});

it('takes a wildcard for the listener of that wildcard', async () => {
  const network = newNetwork();
  await network.stub('user.*', () => {});
  const { health } = await startChecked(network.options(), { routes: ['user.*'] });
  expect(await health()).toEqual(UP);
});

it('finds that a service has gone while the rendezvous is down, with no traffic to it', async () => {
  const rendezvous = closeLater(await startRendezvous());
  const options = { rendezvous: rendezvous.address };
  const controllers = [answering('ping', () => 'pong')];
  const shop = closeLater(
    await startApp({ options: { ...options, service: 'shop' }, controllers }),
  );
  const { health } = await startChecked(options, { routes: ['ping'] });
  await expect.poll(health, { timeout: 15_000 }).toEqual(UP);
  await rendezvous.close();
  await shop.close();
  await expect.poll(health, { timeout: 15_000 }).toEqual(missing(['ping'], 'unreachable'));
});
