import { RpcException } from '@nestjs/microservices';
import type { KinoOptions, ScheduleOptions } from 'nestjs-kino';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { startApp } from '../../../support/cluster.js';
import { answers, handles, onNetworks, Stall } from '../../../support/scripted.js';
import { KiB, Order, range, roundTrip } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';
import { order } from './orders.js';

const HOUR_MS = 3_600_000;

// The transport reads the time from this module, which fake timers do not reach by themselves.
vi.mock('node:perf_hooks', () => ({ performance: { now: () => performance.now() } }));

describe('hub.schedule, in fake time', () => {
  afterEach(() => void vi.useRealTimers());

  async function startShop(options: KinoOptions = {}) {
    const stall = new Stall();
    const controllers = [handles(Order, stall.script), answers('ping', () => 'pong')];
    const app = closeLater(await startApp({ controllers, options }));
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
    /** Lets the time pass, and gives the ids of all that has started. */
    const after = async (ms: number) => {
      await vi.advanceTimersByTimeAsync(ms);
      await roundTrip(app.client, app);
      return stall.started.map(({ id }) => id);
    };
    return { ...app, stall, after };
  }

  it.each([0, 1_000, 2 ** 31, 2 ** 33 + 5])('sends once, after %i ms', async (delayMs) => {
    const { hub, server, stall, after } = await startShop();
    stall.open();
    hub.schedule(order(1), { delayMs });
    if (delayMs > 0) expect(await after(delayMs - 1)).toEqual([]);
    expect(await after(1)).toEqual([1]);
    expect(await after(2 * delayMs)).toEqual([1]);
    expect(server.stats().scheduled).toBe(0);
  });

  it.each([
    [{ everyMs: 100 }, [0, 1, 1, 2, 2]],
    [{ everyMs: 100, delayMs: 50 }, [1, 1, 2, 2, 3]],
  ])('repeats with %j, until it is cancelled', async (options, counts) => {
    const { hub, stall, after } = await startShop();
    stall.open();
    const handle = hub.schedule(order(1), options);
    for (const count of counts) expect(await after(50)).toHaveLength(count);
    handle.cancel();
    expect(await after(1_000)).toHaveLength(counts.at(-1)!);
    expect(new Set(stall.runs.map(({ context }) => context.messageId)).size).toBe(counts.at(-1));
  });

  it('skips its turns while the last tick is unfinished, and makes none up', async () => {
    const { hub, server, stall, after } = await startShop();
    hub.schedule(order(1), { everyMs: 100 });
    expect(await after(100)).toHaveLength(1);
    expect(await after(400)).toHaveLength(1);
    expect(server.stats().counters.skippedTicks).toBe(4);
    stall.open();
    expect(await after(99)).toHaveLength(1);
    expect(await after(1)).toHaveLength(2);
  });

  it('is cancelled by its handle or its signal, with no dead letter', async () => {
    const { hub, server, deadLetters, after } = await startShop();
    const abort = new AbortController();
    hub.schedule(order(1), { delayMs: 10 }).cancel();
    hub.schedule(order(2), { delayMs: 10, signal: abort.signal });
    abort.abort();
    hub.schedule(order(3), { delayMs: 10, signal: abort.signal });
    expect(server.stats()).toMatchObject({ scheduled: 0, outbox: { bytes: 0 } });
    expect(await after(10)).toEqual([]);
    expect(deadLetters).toEqual([]);
  });

  it('sends the message as it was, with its options, and counts timeoutMs from then', async () => {
    const { hub, stall, after } = await startShop();
    stall.open();
    const message = order(1);
    hub.schedule(message, { delayMs: HOUR_MS, timeoutMs: 100, metadata: { tenant: 'acme' } });
    message.id = 2;
    expect(await after(HOUR_MS)).toEqual([1]);
    expect(stall.runs[0]!.context.getMetadata()).toEqual({ tenant: 'acme' });
  });

  it('counts against the outbox while it waits', async () => {
    const { hub, server } = await startShop({ maxOutboxBytes: 25 * KiB });
    const bulky = Object.assign(order(1), { note: 'x'.repeat(10 * KiB) });
    const schedule = () => hub.schedule(bulky, { delayMs: HOUR_MS });
    const [first] = [schedule(), schedule()];
    expect(server.stats().outbox.bytes).toBeGreaterThan(20 * KiB);
    expect(schedule).toThrow(expect.objectContaining({ code: 'OVERLOADED', route: 'order@1' }));
    first!.cancel();
    schedule();
    expect(server.stats().scheduled).toBe(2);
  });

  it.each<[ScheduleOptions, string]>([
    [{}, '"delayMs", "everyMs" or both'],
    [{ delayMs: -1 }, 'delayMs'],
    [{ delayMs: Number.NaN }, 'delayMs'],
    [{ everyMs: 0 }, 'everyMs'],
  ])('refuses %j', async (options, reason) => {
    const { hub } = await startShop();
    expect(() => hub.schedule(order(1), options)).toThrow(reason);
  });
});

onNetworks('hub.schedule', (cluster) => {
  it('counts against its channel when it fires', async () => {
    const stall = new Stall();
    await cluster.serve('shop', [handles(Order, stall.script, { threshold: { messages: 2 } })]);
    const { hub, server } = await cluster.serve('clock');
    for (const id of range(5)) hub.schedule(order(id), { delayMs: 0 });
    await stall.run(2);
    await expect.poll(() => server.stats()).toMatchObject({ scheduled: 0, outbox: { waiting: 3 } });
    stall.open();
    await stall.run(5);
    expect(stall.started.map(({ id }) => id).toSorted()).toEqual(range(5));
  });

  it.each(['unicast', 'emit', 'broadcast'] as const)(
    'never has two ticks at a remote receiver, as %s',
    async (distribution) => {
      const stall = new Stall();
      await cluster.serve('shop', [handles(Order, stall.script)]);
      const { hub, server } = await cluster.serve('clock');
      hub.schedule(order(1), { everyMs: 1, distribution });
      const run = await stall.run(1);
      const { skippedTicks } = server.stats().counters;
      await until(() => server.stats().counters.skippedTicks > skippedTicks + 5);
      run.finish();
      await stall.run(2);
      expect(stall.peak).toBe(1);
    },
  );

  it('ticks on through dead letters: no handler at first, and then one that fails', async () => {
    const clock = await cluster.serve('clock', [], { routeTimeoutMs: 0 });
    clock.hub.schedule(order(1), { everyMs: 5 });
    await until(() => clock.deadLetters.length >= 2);
    expect(clock.deadLetters[1]).toMatchObject({ error: { code: 'NO_ROUTE' }, message: order(1) });
    const failing = handles(Order, () => Promise.reject(new RpcException('closed today')));
    const shop = await cluster.serve('shop', [failing]);
    await until(() => shop.deadLetters.length >= 2);
    expect(shop.deadLetters[1]!.error.code).toBe('HANDLER_FAILED');
  });

  it('turns what still waits at shutdown into dead letters, and then takes no more', async () => {
    const { hub, deadLetters, close } = await cluster.serve('clock');
    hub.schedule(order(1), { delayMs: HOUR_MS });
    hub.schedule(order(2), { everyMs: HOUR_MS });
    await close();
    expect(deadLetters).toMatchObject(
      [1, 2].map((id) => ({ error: { code: 'CLOSED', mayHaveRun: false }, message: order(id) })),
    );
    expect(() => hub.schedule(order(3), { delayMs: 0 })).toThrow(
      expect.objectContaining({ code: 'CLOSED' }),
    );
  });
});
