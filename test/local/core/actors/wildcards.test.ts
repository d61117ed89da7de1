import { setTimeout as delay } from 'node:timers/promises';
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

  it.each([
    ['orders.placed', 'orders.*'],
    ['orders.*', 'orders.placed'],
  ])(
    'has a service handle each event once while a deploy swaps %s for %s',
    async (before, after) => {
      const [heard, audited] = [[] as number[], [] as number[]];
      const replica = (pattern) =>
        cluster.serve('mail', [
          hears(pattern, (id) => void heard.push(id)),
          hears('>', (id) => void audited.push(id)),
        ]);
      const old = await replica(before);
      const client = await cluster.client();
      const deadLetters: unknown[] = [];
      client.on('deadLetter', (letter) => deadLetters.push(letter));
      let sent = 0;
      const load = new AbortController();
      const sending = (async () => {
        while (!load.signal.aborted)
          await Promise.all([tell(client, 'orders.placed', sent++), delay(1)]);
      })();
      const afterMore = () => ((count) => until(() => sent > count))(sent + 20);

      // A canary comes and goes, and then the deploy goes ahead.
      const canary = await replica(after);
      await afterMore();
      await canary.close();
      await afterMore();
      const next = await replica(after);
      await afterMore();
      await old.close();
      await afterMore();
      load.abort();
      await sending;
      await until(() => heard.length >= sent);
      await roundTrip(client, next);
      for (const ids of [heard, audited])
        expect(ids.toSorted((a, b) => a - b)).toEqual(range(sent));
      expect(deadLetters).toEqual([]);
    },
  );

  it('goes on hearing while a newer replica only lacks it', async () => {
    const heard: string[] = [];
    const exact = () => hears('orders.placed', () => void heard.push('exact'));
    await cluster.serve('mail', [exact(), hears('orders.*', () => void heard.push('wildcard'))]);
    await cluster.serve('mail', [exact()]);
    await tell((await cluster.client()).with({ receipt: true }), 'orders.placed');
    expect(heard.toSorted()).toEqual(['exact', 'wildcard']);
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
