import { describe, expect, it } from 'vitest';
import { Alarms } from '../../../../lib/tools/dashboard/alarms.js';
import { Activity } from '../../../../lib/tools/inspect/activity.js';
import type { Gain } from '../../../../lib/tools/inspect/gains.js';
import { RouteOwners } from '../../../../lib/tools/inspect/route-owners.js';
import { KinoError } from '../../../../lib/core/message/kino-error.js';
import { CallMeter } from '../../../../lib/core/monitoring/call-meter.js';
import { count } from '../../../../lib/core/monitoring/histogram.js';
import type { Tracer } from '../../../../lib/core/monitoring/telemetry.js';
import { systemClock } from '../../../../lib/core/runtime/clock.js';
import { range } from '../../../support/traffic.js';

function gain(more: Partial<Gain> = {}, durationsMs: number[] = []): Gain {
  const durations = {};
  for (const ms of durationsMs) count(durations, ms);
  const names = { route: 'find', from: 'web', service: 'users' };
  return { side: 'caller', ...names, messages: 1, codes: {}, durations, spanMs: 1_000, ...more };
}

describe('a node’s count of its calls', () => {
  function meterWith(telemetry?: Tracer) {
    const time = { now: 0 };
    return { time, meter: new CallMeter({ ...systemClock, now: () => time.now }, telemetry) };
  }

  it('is off until a tool asks, and again once it has stopped asking', () => {
    const { meter, time } = meterWith();
    expect(meter.isOn).toBe(false);
    meter.countUntil(100);
    meter.sending('find', 'request')!.end(new KinoError('TIMEOUT', ''), 'users');
    expect(meter.tallies).toMatchObject([{ service: 'users', calls: 1, codes: { TIMEOUT: 1 } }]);

    time.now = 101;
    expect([meter.sending('find', 'request'), meter.isOn, meter.tallies]).toEqual([
      undefined,
      false,
      [],
    ]);
  });

  it('leaves the app’s telemetry its spans and their traces', () => {
    const ends: unknown[] = [];
    const sending = () => ({ trace: 'the trace', end: (error: unknown) => void ends.push(error) });
    const { meter } = meterWith({ sending } as unknown as Tracer);
    const error = new KinoError('TIMEOUT', '');
    meter.countUntil(100);
    const span = meter.sending('find', 'request')!;
    span.end(error);
    expect([span.trace, ends]).toEqual(['the trace', [error]]);
  });

  it.each([10, 10_000])('stays small, and loses no failure, with names of length %i', (length) => {
    const { meter } = meterWith();
    meter.countUntil(100);
    const error = new KinoError('NO_ROUTE', '');
    for (const index of range(5_000))
      meter.sending(String(index).padEnd(length, '.'), 'request')!.end(error);

    expect(JSON.stringify(meter.tallies).length).toBeLessThan(300_000);
    expect(meter.tallies.reduce((sum, { codes }) => sum + codes.NO_ROUTE!, 0)).toBe(5_000);
  });
});

describe('a tool’s figures', () => {
  /** The routes after one survey a second, each of which found the given gains. */
  function after(...seconds: Gain[][]) {
    const activity = new Activity();
    for (const [index, gains] of seconds.entries())
      activity.add({ start: index * 1_000, end: (index + 1) * 1_000, gains, calls: 0, failed: 0 });
    return activity.routes();
  }
  const quiet = (seconds: number) => range(seconds).map((): Gain[] => []);

  it('count a call once that times out in one second and is finished in the next', () => {
    expect(after([gain({ codes: { TIMEOUT: 1 } })], [gain({ side: 'handler' })])).toMatchObject([
      { perSecond: 0.5, failuresPerSecond: 0.5 },
    ]);
  });

  it('spread what a node counted while the tool stood still over the time that it took', () => {
    expect(after([gain({ messages: 600, spanMs: 60_000 })])).toMatchObject([{ perSecond: 10 }]);
  });

  it('make up for the surveys that a node has missed', () => {
    expect(after([], [], [gain({ messages: 30, spanMs: 3_000 })])).toMatchObject([
      { perSecond: 10 },
    ]);
  });

  it('take percentiles over ten seconds', () => {
    const steady = (seconds: number) => range(seconds).map(() => [gain({}, [1, 1, 1])]);
    const p99After = (seconds: number) =>
      after([gain({}, [1_000])], ...steady(seconds))[0]!.callerP99Ms;
    expect(p99After(9)).toBeGreaterThan(900);
    expect(p99After(10)).toBeLessThan(2);
  });

  it('keep a failure for a minute', () => {
    const failure = [gain({ codes: { TIMEOUT: 1 } })];
    expect(after(failure, ...quiet(59))).toMatchObject([
      { failuresPerSecond: 0, failures: [{ code: 'TIMEOUT', times: 1, agoMs: 59_000 }] },
    ]);
    expect(after(failure, ...quiet(60))).toEqual([]);
  });

  it('keep a service red for a minute after it was failing', () => {
    const alarms = new Alarms();
    const checkAt = (now: number, failuresPerSecond: number) => {
      alarms.advanceTo(now);
      return alarms.check(['users'], { perSecond: 1_000, failuresPerSecond });
    };
    expect([checkAt(0, 9), checkAt(1_000, 10), checkAt(61_000, 0), checkAt(61_001, 0)]).toEqual([
      false,
      true,
      true,
      false,
    ]);
  });

  it('put a call in the row of the wildcard that took it', () => {
    const owners = new RouteOwners();
    owners.update([{ id: 'a', service: 'users', address: '', routes: ['users.*', 'users.find'] }]);
    const rowOf = (route: string) => owners.file(gain({ route })).route;
    expect(['users.find', 'users.list'].map(rowOf)).toEqual(['users.find', 'users.*']);
  });
});
