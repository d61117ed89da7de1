import { ClientKino, create, KinoModule, ServerKino } from 'nestjs-kino';
import { afterEach, expect, it, vi } from 'vitest';
import { closeLater } from '../../support/closing.js';
import { compile, startApp, useCluster } from '../../support/cluster.js';
import { answering, handling } from '../../support/handlers.js';
import { logs } from '../../support/logs.js';
import { ask, Order } from '../../support/traffic.js';
import { failureOf, until } from '../../support/waiting.js';

const cluster = useCluster('memory');
const controllers = [answering('ping', () => 'pong')];
const said = (text: string) => logs.filter((line) => line.includes(text));
afterEach(() => vi.useRealTimers());

it('warns of a server of its own that has no rendezvous, beside KinoModule', async () => {
  const imports = [KinoModule.forRoot({ ...cluster.options, service: 'lost' })];
  const module = await compile({ imports, controllers });
  await closeLater(module.createNestMicroservice({ strategy: new ServerKino() })).listen();
  expect(said('is not attached')).toEqual([expect.stringMatching(/^warn/)]);
});

it('reminds an app that attaches the server and never starts it', async () => {
  const app = (
    await compile({ imports: [KinoModule.forRoot()], controllers })
  ).createNestApplication();
  closeLater(app).connectMicroservice({ strategy: app.get(ServerKino) });
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  await app.init();
  vi.advanceTimersByTime(10_000);
  expect(said('Call app.startAllMicroservices()')).toHaveLength(1);
});

it('says that a client has no rendezvous', async () => {
  const client = closeLater(new ClientKino({ to: 'math', routeTimeoutMs: 0 }));
  expect((await failureOf(ask(client, 'sum'))).message).toContain('has no "rendezvous"');
});

it('names the partition or version that is handled', async () => {
  await cluster.app('shop', { controllers: [handling(Order, () => {}, { partition: 'eu' })] });
  const client = await cluster.client({ routeTimeoutMs: 0 });
  const { message } = await failureOf(client.request(create(Order, { id: 1 })));
  expect(message).toContain('There is one for "order@1#eu".');
});

it.each([
  ['a class', Order, {}],
  ['a bad option', new Order(), { metadata: { user: 5 } }],
  ['no data', 'news', undefined],
])(
  'makes a dead letter of an event with %s, though nobody subscribes',
  async (_, pattern, data) => {
    const { client, deadLetters } = closeLater(await startApp({}));
    client.emit(pattern, data);
    client.broadcast(pattern, data);
    await until(() => deadLetters.length === 2);
    expect(deadLetters.map(({ error }) => error.code)).toEqual(['BAD_MESSAGE', 'BAD_MESSAGE']);
  },
);

it('takes a blank previous secret for none', async () => {
  const client = closeLater(new ClientKino({ secret: ['current', ''] }));
  await expect(client.connect()).resolves.toBeUndefined();
});
