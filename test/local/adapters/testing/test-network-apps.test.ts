import { setImmediate } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { ClientsModule } from '@nestjs/microservices';
import { ClientKino, KINO_OPTIONS, KinoModule } from 'nestjs-kino';
import { TestNetwork } from 'nestjs-kino/testing';
import { describe, expect, it } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { answering } from '../../../support/handlers.js';
import { logs } from '../../../support/logs.js';
import { ask } from '../../../support/traffic.js';
import { failureOf, latch } from '../../../support/waiting.js';
import { builderOf, newNetwork, startService } from '../nest/apps.js';

/** As an app has them when none of its environment variables is set. */
const OWN = {
  service: 'math',
  rendezvous: undefined,
  secret: '',
  listen: NaN,
  maxMessageBytes: 100,
};
const MathController = answering('double', (n) => n * 2);

describe.each([
  ['forRoot', KinoModule.forRoot(OWN)],
  ['forRootAsync', KinoModule.forRootAsync({ useFactory: async () => OWN })],
])('an AppModule with %s', (_, kino) => {
  @Module({ imports: [kino], controllers: [MathController] })
  class AppModule {}
  const builder = () => builderOf({ imports: [AppModule] });

  it('starts with its own name and limits', async () => {
    const network = newNetwork();
    await network.start(builder());
    const client = network.client({ to: 'math' });
    expect(await ask(client, 'double', 21)).toBe(42);
    await expect(ask(client, 'double', 'x'.repeat(200))).rejects.toMatchObject({
      code: 'TOO_LARGE',
    });
    expect(logs.filter((line) => !line.startsWith('log:'))).toEqual([]);
  });

  it('joins with the options that the test gives', async () => {
    const network = newNetwork();
    await network.stub('who', (__, { sender }) => sender.service);
    const module = closeLater(await network.join(builder(), { service: 'web' }).compile());
    expect(await ask(module.get(ClientKino), 'who')).toBe('web');
  });

  it('joins through KINO_OPTIONS', async () => {
    const network = newNetwork();
    const options = network.options({ service: 'other' });
    await network.start(builder().overrideProvider(KINO_OPTIONS).useValue(options));
    expect(await ask(network.client({ to: 'other' }), 'double', 2)).toBe(4);
  });
});

it('runs a drop-in server, and stands in for a client from ClientsModule', async () => {
  const network = newNetwork();
  await network.start(builderOf({ controllers: [MathController] }), { service: 'math' });
  const clients = ClientsModule.register([
    { name: 'MATH', customClass: ClientKino, options: { to: 'math' } },
  ]);
  const web = await builderOf({ imports: [clients] })
    .overrideProvider('MATH')
    .useValue(network.client({ to: 'math' }))
    .compile();
  expect(await ask(web.get('MATH'), 'double', 4)).toBe(8);
});

it('shuts each app down once, the latest first', async () => {
  const network = new TestNetwork();
  const closed: string[] = [];
  const start = (name: string) => {
    const providers = [{ provide: name, useValue: { onModuleDestroy: () => closed.push(name) } }];
    return network.start(builderOf({ providers }));
  };
  const [first] = [await start('a'), await start('b'), await start('c')];
  await first.close();
  await network.close();
  expect(closed).toEqual(['a', 'c', 'b']);
});

it('opens no socket, and leaves no timer behind', async () => {
  const count = (kind: RegExp) =>
    process.getActiveResourcesInfo().filter((name) => kind.test(name)).length;
  const [sockets, timers] = [count(/TCP|Poll/), count(/Timeout/)];
  const network = new TestNetwork();
  await startService(network, 'math', [MathController]);
  await ask(network.client(), 'double', 1);
  const remove = await network.stub('silent', () => latch().opened);
  await failureOf(ask(network.client({ timeoutMs: 50 }), 'silent'));
  await remove();
  expect(count(/TCP|Poll/)).toBe(sockets);
  await network.close();
  // Vitest's own timers come and go, but one that was left would stay.
  for (const end = Date.now() + 2_000; count(/Timeout/) > timers && Date.now() < end;)
    await setImmediate();
  expect(count(/Timeout/)).toBeLessThanOrEqual(timers);
});

it('keeps two networks apart', async () => {
  const [one, two] = [newNetwork(), newNetwork()];
  await one.stub('name', () => 'one');
  await two.stub('name', () => 'two');
  expect(await ask(one.client(), 'name')).toBe('one');
  expect(two.sent()).toEqual([]);
  one.crash('stub');
  const client = two.client({ service: 'web' });
  expect(await ask(client, 'name')).toBe('two');
  expect(client.nodes().map(({ service }) => service)).toEqual(['web', 'stub']);
});
