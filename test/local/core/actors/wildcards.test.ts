import { RpcException } from '@nestjs/microservices';
import { KinoMessage } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { answers, hears, onNetworks, recorded, Stall } from '../../../support/scripted.js';
import { ask, range, roundTrip, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { isKnown } from './orders.js';

@KinoMessage('orders.typed')
class Typed {}

const SUBJECTS = ['orders', 'orders.placed', 'orders.eu.placed', 'ordersx.placed', 'users.placed'];
const MATCHES = {
  'orders.placed': ['orders.placed'],
  'orders.*': ['orders.placed'],
  'orders.>': ['orders.placed', 'orders.eu.placed'],
  'orders.*.placed': ['orders.eu.placed'],
  '*.placed': ['orders.placed', 'ordersx.placed', 'users.placed'],
  '*': ['orders'],
  '>': SUBJECTS,
  // Only a whole word is a wildcard, and `>` only at the end.
  'orders*.placed': [],
  '>.placed': [],
};

onNetworks('a wildcard', (cluster) => {
  it.each(['emit', 'broadcast'] as const)(
    'matches as in NATS: on %s each handler fires once, and sees the subject',
    async (method) => {
      const heard: Record<string, string[]> = {};
      const controllers = Object.keys(MATCHES).map((pattern) => {
        const subjects: string[] = (heard[pattern] = []);
        return hears(pattern, (_, context) => void subjects.push(context.getPattern()));
      });
      const audit = await cluster.serve('audit', controllers);
      const client = await cluster.client();
      const send: (pattern: string, data: unknown) => unknown = client[method].bind(client);
      for (const subject of SUBJECTS) send(subject, {});
      await expect.poll(() => heard['>']).toEqual(SUBJECTS);
      await roundTrip(client, audit);
      expect(heard).toEqual(MATCHES);
    },
  );

  it('gets an event on one replica of each service', async () => {
    const heard = { audit: [] as number[], mail: [] as number[] };
    const apps = [];
    for (const service of ['audit', 'audit', 'mail'] as const) {
      const listener = hears('orders.*', (id) => void heard[service].push(id));
      apps.push(await cluster.serve(service, [listener]));
    }
    const client = await cluster.client();
    for (const id of range(8)) await tell(client, `orders.${id}`, id);
    for (const app of apps) await roundTrip(client, app);
    expect([heard.audit.toSorted(), heard.mail]).toEqual([range(8), range(8)]);
  });

  it('hears no request and no typed message', async () => {
    const heard: unknown[] = [];
    const audit = await cluster.serve(
      'audit',
      [hears('orders.>', (data) => void heard.push(data)), answers('users.*', () => 'literal')],
      { routeTimeoutMs: 10 },
    );
    expect((await failureOf(ask(audit.client, 'orders.find'))).code).toBe('NO_ROUTE');
    expect(await ask(audit.client, 'users.*')).toBe('literal');
    await audit.hub.emit(new Typed());
    expect(audit.deadLetters).toMatchObject([{ error: { code: 'NO_ROUTE' } }]);
    expect(heard).toEqual([]);
  });

  it('holds its producer back over all of its subjects, and finishes them at shutdown', async () => {
    const stall = new Stall();
    const listener = hears('orders.*', stall.script, { threshold: { messages: 2 } });
    const audit = await cluster.serve('audit', [listener], { gracePeriodMs: 10_000 });
    const client = await cluster.client({ routeTimeoutMs: 10 });
    const lost = recorded(client, 'deadLetter');
    for (const id of range(3)) void tell(client, `orders.${id}`, id).catch(() => {});
    await stall.run(2);
    await roundTrip(client, audit);
    expect(stall.started).toEqual([0, 1]);

    const closing = audit.close();
    await until(() => !isKnown(client, 'orders.*') && lost.length > 0);
    stall.open();
    await closing;
    expect(lost).toMatchObject([{ route: 'orders.2', message: 2 }]);
    expect(audit.deadLetters).toEqual([]);
  });

  it("reports a handler's failure under the subject", async () => {
    const failing = hears('orders.*', () => Promise.reject(new RpcException('no ink')));
    const audit = await cluster.serve('audit', [failing]);
    await tell(await cluster.client(), 'orders.placed', { id: 1 });
    await expect
      .poll(() => audit.deadLetters)
      .toMatchObject([
        { error: { code: 'HANDLER_FAILED' }, route: 'orders.placed', message: { id: 1 } },
      ]);
  });
});
