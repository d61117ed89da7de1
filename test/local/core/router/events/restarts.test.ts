import { ActorResult, create, KinoMessage } from 'nestjs-kino';
import { expect, it } from 'vitest';
import type { App } from '../../../../support/cluster.js';
import { completionOf } from '../../../../support/replies.js';
import { handles, hears, onNetworks, recorded } from '../../../../support/scripted.js';
import { ask, Receipt, range, tell } from '../../../../support/traffic.js';
import { failureOf, until } from '../../../../support/waiting.js';

const PATIENT = { restartGraceMs: 60_000 };
let tests = 0;

onNetworks('a service whose only replica restarts', (cluster) => {
  /** The rendezvous remembers the services of earlier tests, so each test has a route of its own. */
  function scene() {
    const news = `news.${++tests}`;
    const heard: Record<string, unknown[]> = {};
    const listen = (service: string, pattern = news, options = {}) =>
      cluster.serve(service, [
        hears(pattern, (data) => void (heard[service] ??= []).push(data), options),
      ]);
    return { news, heard, listen };
  }
  const stop = (app: App) => app.close();

  it('gets the events of the gap in order, and their producer is not held up', async () => {
    const { news, heard, listen } = scene();
    const [mail] = [await listen('mail'), await listen('audit')];
    const client = await cluster.client(PATIENT);
    const letters = recorded(client, 'deadLetter');
    for (const n of range(10)) await tell(client, news, n);
    const stopping = stop(mail);
    for (const n of range(1_500)) await tell(client, news, 10 + n);
    await stopping;
    await until(() => heard.audit!.length === 1_510);
    await listen('mail');
    await tell(client, news, 1_510);
    await until(() => heard.mail!.length === 1_511);
    expect([heard.mail, letters]).toEqual([range(1_511), []]);
  });

  it.each([
    ['a wildcard', (news: string) => `${news}.*`, {}, 'emit'],
    ['a handler on every replica', (news: string) => `${news}.a`, { everyReplica: true }, 'emit'],
    ['a broadcast', (news: string) => `${news}.a`, {}, 'broadcast'],
  ] as const)('gets them for %s too', async (_, patternOf, options, how) => {
    const { news, heard, listen } = scene();
    const client = await cluster.client(PATIENT);
    await stop(await listen('mail', patternOf(news), options));
    await until(() => client.nodes().length === 1);
    await completionOf(client[how](`${news}.a`, 1));
    await listen('mail', patternOf(news), options);
    await completionOf(client.with({ receipt: true })[how](`${news}.a`, 2));
    expect(heard.mail).toEqual([1, 2]);
  });

  it('gets those of a sender that started during the gap', async () => {
    const { news, heard, listen } = scene();
    await stop(await listen('mail'));
    await tell(await cluster.client(PATIENT), news, 1);
    await listen('mail');
    expect(await until(() => heard.mail)).toEqual([1]);
  });

  it('has them reported when its grace is over, and is then forgotten', async () => {
    const { news, listen } = scene();
    const [mail] = [await listen('mail'), await listen('audit')];
    const client = await cluster.client({ restartGraceMs: 1_000 });
    const letters = recorded(client, 'deadLetter');
    await client
      .with({ receipt: true })
      .emit(news, 0)
      .forEach(() => {});
    await stop(mail);
    await tell(client.with({ metadata: { tenant: 'acme' } }), news, 1);
    const error = await failureOf(tell(client.with({ receipt: true }), news, 2));
    expect(error).toMatchObject({
      code: 'UNAVAILABLE',
      mayHaveRun: true,
      message: expect.stringContaining('"mail" left'),
    });
    await until(() => client.stats().outbox.bytes === 0);
    await tell(client.with({ receipt: true }), news, 3);
    const messageId = `${client.nodeId}.2`;
    expect(letters).toMatchObject([
      {
        message: 1,
        service: 'mail',
        messageId,
        correlationId: messageId,
        metadata: { tenant: 'acme' },
      },
      { message: 2, service: 'mail' },
    ]);
  });

  /** A listener that is away, one that is there, and a sender with room to keep about 20 events. */
  async function cramped(options = {}, senderOptions = {}) {
    const { news, heard, listen } = scene();
    const [mail] = [await listen('mail', news, options), await listen('audit')];
    const client = await cluster.client({ ...PATIENT, maxOutboxBytes: 100_000, ...senderOptions });
    await stop(mail);
    await until(() => client.nodes().length === 2);
    const emit = (n: number) => tell(client, news, String(n).padEnd(1_000));
    const numbers = (service: string) => heard[service]?.map(Number) ?? [];
    return {
      client,
      emit,
      numbers,
      back: () => listen('mail'),
      letters: recorded(client, 'deadLetter'),
    };
  }

  it('holds up a producer that awaits once half of its outbox is kept, and loses nothing', async () => {
    const { client, emit, numbers, back, letters } = await cramped();
    let sent = 0;
    const producing = (async () => {
      for (; sent < 300; sent++) await emit(sent);
    })();
    // The listener that is there has even the event that its producer still waits for.
    await until(() => numbers('audit').length === 22);
    expect([sent, client.stats().outbox.waiting]).toEqual([21, 22]);
    await back();
    await producing;
    await until(() => numbers('mail').length === 300);
    expect([numbers('mail'), letters]).toEqual([range(300), []]);
  });

  it('holds it up no longer than the grace', async () => {
    const { emit, letters } = await cramped({}, { restartGraceMs: 1_500 });
    for (const n of range(100)) await emit(n);
    expect(letters).toHaveLength(22);
  });

  it('fails an emit whose copy the outbox refuses', async () => {
    const { emit, numbers, back } = await cramped();
    const outcomes: Promise<any>[] = [];
    for (const n of range(60)) {
      outcomes.push(
        emit(n).then(
          () => n,
          (error) => error,
        ),
      );
      await until(() => numbers('audit').length > n);
    }
    expect(await outcomes.at(-1)).toMatchObject({ code: 'OVERLOADED', mayHaveRun: true });
    await back();
    const succeeded = (await Promise.all(outcomes)).filter(Number.isInteger);
    await until(() => numbers('mail').length >= succeeded.length);
    expect(numbers('mail')).toEqual(succeeded);
  });

  it("never holds up or fails its producer with overflow: 'drop'", async () => {
    const { emit, numbers, back, letters } = await cramped({ overflow: 'drop' });
    for (const n of range(100)) await emit(n);
    await back();
    await until(() => numbers('mail').length === 10);
    expect(letters).toHaveLength(90);
  });

  it.each([
    ['a pattern for a wildcard', ['a', {}], ['*', {}]],
    ['a wildcard for a pattern', ['*', {}], ['a', {}]],
    ['one replica for every one', ['a', {}], ['a', { everyReplica: true }]],
    ['every replica for one', ['a', { everyReplica: true }], ['a', {}]],
  ] as const)('gets them if its deploy has changed %s', async (_, before, after) => {
    const { news, heard, listen } = scene();
    const client = await cluster.client(PATIENT);
    const letters = recorded(client, 'deadLetter');
    await stop(await listen('mail', `${news}.${before[0]}`, before[1]));
    await until(() => client.nodes().length === 1);
    for (const n of range(50)) await tell(client, `${news}.a`, n);
    await listen('mail', `${news}.${after[0]}`, after[1]);
    await tell(client, `${news}.a`, 50);
    await until(() => heard.mail?.length === 51 && client.stats().outbox.bytes === 0);
    expect([heard.mail, letters]).toEqual([range(51), []]);
  });

  it('gets none twice if its deploy has only removed one of two handlers', async () => {
    const { news, heard, listen } = scene();
    const client = await cluster.client(PATIENT);
    await stop(
      await cluster.serve('mail', [hears(`${news}.a`, () => {}), hears(`${news}.*`, () => {})]),
    );
    await until(() => client.nodes().length === 1);
    await tell(client, `${news}.a`, 0);
    await listen('mail', `${news}.a`);
    await tell(client.with({ receipt: true }), `${news}.a`, 1);
    expect(heard.mail).toEqual([0, 1]);
  });

  it('keeps room for its events beside a flood that may be dropped', async () => {
    const { news, listen } = scene();
    const apps = [await listen('mail'), await listen('feed', `${news}!`, { overflow: 'drop' })];
    const client = await cluster.client({ ...PATIENT, maxOutboxBytes: 1_000_000 });
    await Promise.all(apps.map(stop));
    await until(() => client.nodes().length === 1);
    for (const n of range(1_000)) await tell(client, `${news}!`, n);
    for (const n of range(100)) await tell(client, news, n);
    expect(client.stats().waiting.find(({ route }) => route === news)?.messages).toBe(100);
  });

  it('takes no more room on a hundred routes than on one, so that other calls go on', async () => {
    const { news, listen } = scene();
    const routes = range(100).map((n) => `${news}.${n}`);
    await listen('audit');
    const mail = await cluster.serve(
      'mail',
      routes.map((route) => hears(route, () => {})),
    );
    const client = await cluster.client({ ...PATIENT, maxOutboxBytes: 1_000_000 });
    await stop(mail);
    await until(() => client.nodes().length === 2);
    let completed = 0;
    for (const n of range(2_000))
      client
        .emit(routes[n % 100], 'x'.repeat(998))
        .subscribe({ complete: () => completed++, error() {} });
    expect(client.stats().outbox.bytes).toBeLessThanOrEqual(1_000_000);
    expect(
      await Promise.all(range(100).map(() => ask(client.with({ to: 'audit' }), 'ping'))),
    ).toEqual(Array(100).fill('pong'));
    expect(completed).toBe(Math.floor(500_000 / 2_280));
  });

  it('is not waited for if it has another replica that no longer listens', async () => {
    const { news, listen } = scene();
    const [old] = [await listen('mail'), await listen('audit'), await cluster.serve('mail')];
    const client = await cluster.client(PATIENT);
    await stop(old);
    await until(() => client.nodes().length === 3);
    await tell(client.with({ receipt: true }), news, 1);
    expect(client.stats().outbox.waiting).toBe(0);
  });

  it('is waited for by a later step of a flow, but not by a first one', async () => {
    class First {}
    class Second {}
    KinoMessage(`first.${++tests}`)(First);
    KinoMessage(`second.${tests}`)(Second);
    const last = () =>
      cluster.serve('shipping', [handles(Second, () => create(Receipt, { id: 1 }))]);
    const options = { ...PATIENT, routeTimeoutMs: 10 };
    const { hub } = await cluster.serve(
      'orders',
      [handles(First, () => ActorResult.of(new Second()))],
      options,
    );
    await stop(await last());
    const flow = hub.request(new First(), { expect: Receipt });
    for (const _ of range(3))
      expect(await failureOf(hub.request(new Second()))).toMatchObject({ code: 'NO_ROUTE' });
    await last();
    expect(await flow).toEqual({ id: 1 });
  });

  it('has an event that names it complete only on its return', async () => {
    const { news, heard, listen } = scene();
    const client = await cluster.client({ ...PATIENT, to: 'mail', routeTimeoutMs: 10 });
    await stop(await listen('mail'));
    await until(() => client.nodes().length === 1);
    let isComplete = false;
    const telling = tell(client, news, 1).then(() => (isComplete = true));
    await failureOf(tell(client.with({ timeoutMs: 50 }), news, 2));
    expect(isComplete).toBe(false);
    await listen('mail');
    await telling;
    expect(await until(() => heard.mail)).toEqual([1]);
  });
});
