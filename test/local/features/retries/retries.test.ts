import { RpcException } from '@nestjs/microservices';
import { create, type KinoContext } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { answers, handles, hears, onNetworks } from '../../../support/scripted.js';
import { ask, Order, range, roundTrip, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

/** A handler that throws until attempt number `succeedsAt`, and the runs that it has had. */
function flaky(succeedsAt = Infinity) {
  const runs: { data: any; attempt: number; messageId: string }[] = [];
  const script = (data: unknown, { attempt, messageId }: KinoContext) => {
    runs.push({ data, attempt, messageId });
    if (attempt < succeedsAt) throw new RpcException(`attempt ${attempt}`);
    return 'ok';
  };
  return { runs, script };
}

const retry = { attempts: 3, delayMs: 2 };

onNetworks("a handler's retry", (cluster) => {
  it('runs an event again with the same id, and keeps the order of its key', async () => {
    const { runs, script } = flaky(3);
    const api = await cluster.serve('api', [hears('paid', script, { retry })]);
    const client = (await cluster.client()).with({ key: 'k', receipt: true });
    await Promise.all(['a', 'b'].map((name) => tell(client, 'paid', name)));
    expect(runs.map(({ data, attempt }) => data + attempt).join()).toBe('a1,a2,a3,b1,b2,b3');
    expect(new Set(runs.map(({ messageId }) => messageId)).size).toBe(2);
    expect([api.deadLetters, api.server.stats().counters.retries]).toEqual([[], 4]);
  });

  it('makes only the last failure a dead letter', async () => {
    const api = await cluster.serve('api', [handles(Order, flaky().script, { retry })]);
    await api.hub.sendOneWay(create(Order, { id: 1 }));
    await until(() => api.server.stats().counters.finished === 1);
    expect(api.deadLetters).toMatchObject([{ error: { details: { message: 'attempt 3' } } }]);
  });

  it('stops when `when` says so, and leaves a request to its caller', async () => {
    const { runs, script } = flaky();
    const when = ({ details }: any) => details.message === 'attempt 1';
    const api = await cluster.serve('api', [handles(Order, script, { retry: { ...retry, when } })]);
    await failureOf(api.hub.sendOneWay(create(Order, { id: 1 }), { receipt: true }));
    await failureOf(api.hub.request(create(Order, { id: 2 })));
    expect(runs.map(({ data, attempt }) => `${data.id}.${attempt}`)).toEqual(['1.1', '1.2', '2.1']);
  });

  it('holds its channel meanwhile, and makes one last run at once in a drain', async () => {
    const { runs, script } = flaky();
    const options = { retry: { attempts: 9, delayMs: 600_000 }, threshold: { messages: 1 } };
    const api = await cluster.serve('api', [hears('paid', script, options)], {
      gracePeriodMs: 600_000,
    });
    const client = await cluster.client();
    await tell(client, 'paid');
    await roundTrip(client, api);
    expect(client.stats().channels).toMatchObject([{ route: 'paid', blocked: true }]);
    await api.server.drain();
    expect([runs.length, api.deadLetters.length]).toEqual([2, 1]);
  });
});

onNetworks("a call's retry", (cluster) => {
  it('tries an idempotent handler again on another replica, with the same id', async () => {
    const [sick, well] = [flaky(), flaky(1)];
    for (const { script } of [sick, well])
      await cluster.serve('api', [answers('get', script, { idempotent: true })]);
    const client = (await cluster.client()).with({ retry: { attempts: 2, delayMs: 1 } });
    expect(await Promise.all(range(10).map(() => ask(client, 'get')))).toEqual(
      Array(10).fill('ok'),
    );
    const second = well.runs
      .filter(({ attempt }) => attempt === 2)
      .map(({ messageId }) => messageId);
    expect(second.toSorted()).toEqual(sick.runs.map(({ messageId }) => messageId).toSorted());
    expect(second).not.toEqual([]);
  });

  it('does not repeat what may have run, unless `when` says so', async () => {
    const { runs, script } = flaky(3);
    const { hub } = await cluster.serve('api', [handles(Order, script)]);
    const order = create(Order, { id: 1 });
    await failureOf(hub.request(order, { retry }));
    expect(runs).toHaveLength(1);
    expect(await hub.request(order, { retry: { ...retry, when: () => true } })).toBe('ok');
  });

  it('repeats what cannot have run, and still says that it cannot have', async () => {
    const client = await cluster.client({ routeTimeoutMs: 5 });
    const error = await failureOf(ask(client.with({ retry }), 'nobody'));
    expect(error).toMatchObject({ code: 'NO_ROUTE', mayHaveRun: false });
    expect(client.stats().counters).toMatchObject({ retries: 2, calls: 1, failedCalls: 1 });
  });

  it('stays within its deadline, and stops when it is cancelled', async () => {
    const { runs, script } = flaky();
    const { hub, server } = await cluster.serve('api', [
      handles(Order, script, { idempotent: true }),
    ]);
    const slow = { attempts: 5, delayMs: 600_000 };
    const order = create(Order, { id: 1 });
    expect(await failureOf(hub.request(order, { retry: slow }))).toMatchObject({
      code: 'HANDLER_FAILED',
    });
    const controller = new AbortController();
    const call = failureOf(
      hub.request(order, { retry: slow, timeoutMs: Infinity, signal: controller.signal }),
    );
    await until(() => runs.length === 2 && server.stats().outbox.bytes === 0);
    controller.abort();
    expect(await call).toMatchObject({ code: 'CANCELLED', mayHaveRun: true });
  });

  it('does not multiply an outage', async () => {
    const { runs, script } = flaky();
    await cluster.serve('api', [answers('get', script, { idempotent: true })]);
    const client = (await cluster.client()).with({ retry: { attempts: 10, delayMs: 1 } });
    await Promise.all(range(500).map(() => failureOf(ask(client, 'get'))));
    expect(runs.length).toBeGreaterThan(500);
    expect(runs.length).toBeLessThan(750);
  });

  it('is refused without attempts', async () => {
    const client = await cluster.client();
    expect(() => client.with({ retry: { delayMs: 5 } as any })).toThrow('retry.attempts');
  });
});
