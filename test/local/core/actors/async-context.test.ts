import { AsyncLocalStorage } from 'node:async_hooks';
import { Readable } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { Controller, UseInterceptors } from '@nestjs/common';
import { MessagePattern, RpcException } from '@nestjs/microservices';
import { create, MessageHandler } from 'nestjs-kino';
import { catchError, lastValueFrom, Observable, of, retry, tap } from 'rxjs';
import { expect, it } from 'vitest';
import { answers, handles, hears, onNetworks, Stall } from '../../../support/scripted.js';
import { ask, Order, range, readAll, tell } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

const user = new AsyncLocalStorage<string>();
const who = () => user.getStore() ?? 'nobody';

/** Says whose context it found, and leaves its own name there. */
function visit(name: string) {
  const found = who();
  user.enterWith(name);
  return found;
}

onNetworks('the async context of user code', (cluster) => {
  const guard = { canActivate: () => (visit('alice'), true) };
  const interceptor = { intercept: (_: unknown, next: any) => (visit('alice'), next.handle()) };

  it.each([
    ['guard', answers('login', who, { guard })],
    ['interceptor', answers('login', () => 'ok', { interceptor })],
    ['handler', answers('login', () => visit('alice'))],
  ])("is not seen by another caller's handler after a %s has entered one", async (_, login) => {
    await cluster.serve('api', [login, answers('who', who, { concurrency: 3 })]);
    const [alice, other] = [await cluster.client(), await cluster.client()];
    const burst = range(200).map(() => (ask(alice, 'login'), ask(other, 'who')));
    expect(new Set([...(await Promise.all(burst)), await ask(other, 'who')])).toEqual(
      new Set(['nobody']),
    );
  });

  it("is not the caller's, even within one app", async () => {
    const { client } = await cluster.serve('api', [answers('who', who)]);
    expect(await user.run('alice', () => ask(client, 'who'))).toBe('nobody');
  });

  it('is separate for each handler of one event, each observer and each listener', async () => {
    const found: string[] = [];
    const note = () => void found.push(visit('alice'));
    const { hub, client } = await cluster.serve('api', [hears('news', note), hears('news', note)]);
    for (const _ of range(2)) {
      user.run('bob', () => hub.observe('news').subscribe(note));
      hub.on('deadLetter', () => note());
      user.run('bob', () => client.status.subscribe(note).unsubscribe());
    }
    for (const pattern of ['news', 'news', 'unheard'])
      await user.run('bob', () => tell(client, pattern));
    await until(() => found.length === 12);
    expect(new Set(found)).toEqual(new Set(['nobody']));
  });

  it('is empty for each turn of a timer', async () => {
    const found: string[] = [];
    const { hub } = await cluster.serve('api', [
      handles(Order, () => void found.push(visit('alice'))),
    ]);
    const ticking = user.run('bob', () => hub.schedule(create(Order, { id: 1 }), { everyMs: 1 }));
    await until(() => found.length >= 3);
    ticking.cancel();
    expect(new Set(found)).toEqual(new Set(['nobody']));
  });

  it("stays a stream's own while others are pulled beside it", async () => {
    async function* names(name: string) {
      user.enterWith(name);
      for (const _ of range(300)) yield who();
    }
    await cluster.serve('api', [
      answers('names', (name) => user.run(name, () => names(name))),
      answers('who', who),
    ]);
    const client = await cluster.client();
    const streams = await Promise.all(
      ['alice', 'bob'].map((name) => readAll(client.stream('names', name))),
    );
    const strangers = streams.map(({ values }, index) => values.includes(['bob', 'alice'][index]));
    expect([strangers, await ask(client, 'who')]).toEqual([[false, false], 'nobody']);
  });

  it("is the interceptor's in a generator, however the handler returns that", async () => {
    async function* names() {
      yield who();
      await setImmediate();
      yield who();
    }
    const tenancy = {
      intercept: (host, next) =>
        new Observable((subscriber) =>
          user.run(host.switchToRpc().getData().id, () => next.handle().subscribe(subscriber)),
        ),
    };
    @Controller()
    @UseInterceptors(tenancy)
    class Exports {
      @MessagePattern('generator')
      async *generator() {
        yield* names();
      }
      @MessagePattern('returned')
      returned() {
        return names();
      }
      @MessagePattern('awaited')
      async awaited() {
        await setImmediate();
        return Readable.from(names());
      }
      @MessagePattern('promised')
      promised() {
        return setImmediate().then(names);
      }
      @MessagePattern('exclusive', { concurrency: 1 })
      exclusive() {
        return names();
      }
      @MessageHandler(Order)
      async typed() {
        return names();
      }
    }
    await cluster.serve('api', [Exports]);
    const client = await cluster.client();
    const tenants = [1, 2, 3];
    for (const open of [
      ...['generator', 'returned', 'awaited', 'promised', 'exclusive'].map(
        (pattern) => (id) => client.stream(pattern, { id }),
      ),
      (id) => client.stream(create(Order, { id })),
    ]) {
      const streams = await Promise.all(tenants.map((id) => readAll(open(id))));
      expect(streams.map(({ values }) => values)).toEqual(tenants.map((id) => [id, id]));
    }
  });

  it("is a message's own when its signal aborts or its Observable is unsubscribed", async () => {
    const found: string[] = [];
    const stall = new Stall();
    const watch = (name: string, context: any) => {
      context.signal.addEventListener('abort', () => found.push(visit(name)));
      return stall.script(name, context);
    };
    const feed = (name: string) =>
      new Observable((subscriber) => (subscriber.next(name), () => found.push(visit(name))));
    await cluster.serve('api', [answers('watch', watch), answers('feed', feed)]);
    const client = await cluster.client();
    let values = 0;
    const calls = ['alice', 'bob'].flatMap((name) => [
      client.send('watch', name).subscribe(),
      client.send('feed', name).subscribe(() => values++),
    ]);
    await until(() => stall.runs.length === 2 && values === 2);
    for (const call of calls) call.unsubscribe();
    await until(() => found.length === 4);
    expect(new Set(found)).toEqual(new Set(['nobody']));
  });

  it("is the subscriber's for the operators after send", async () => {
    const tenants: unknown[] = [];
    const flaky = (_: unknown, context: any) => {
      if (tenants.push(context.getMetadata()?.tenant) === 1) throw new RpcException('once');
      return 'ok';
    };
    await cluster.serve('api', [
      answers('flaky', flaky),
      answers('fail', () => Promise.reject(new RpcException('no'))),
    ]);
    const client = await cluster.client();
    client.setOnDispatchHook((packet) => void (packet.metadata = { tenant: who() }));
    const seen: string[] = [];
    const retried = client.send('flaky', {}).pipe(
      retry(1),
      tap(() => seen.push(who())),
    );
    const failed = client.send('fail', {}).pipe(catchError(() => of(who())));
    await user.run('acme', () => lastValueFrom(retried));
    expect([tenants, seen]).toEqual([['acme', 'acme'], ['acme']]);
    expect(await user.run('globex', () => lastValueFrom(failed))).toBe('globex');
  });

  it('gives each subscriber of one observe an object of its own', async () => {
    const { hub, client } = await cluster.serve('api');
    const seen: unknown[] = [];
    hub
      .observe<any>('news')
      .subscribe((data) => seen.push(Object.assign(data, { text: 'changed' })));
    hub.observe('news').subscribe((data) => seen.push(data));
    await tell(client, 'news', { text: 'sent' });
    await until(() => seen.length === 2);
    expect(seen).toEqual([{ text: 'changed' }, { text: 'sent' }]);
  });
});
