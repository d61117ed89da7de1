import 'reflect-metadata';
import { describe, expect, it } from 'vitest';
import { simpleHandler } from '../../lib/core/actors/handler.js';
import { range } from '../support/traffic.js';
import { failedShare, startReplicas } from './replicas.js';

describe('one sick replica of three', () => {
  it.each([100, 500])(
    'fails under 5%% of %i calls a second, and gets its share back',
    async (rate) => {
      const { replicas, caller, load, counters } = await startReplicas(3);
      const [sick] = replicas;
      const events: unknown[] = [];
      for (const name of ['replicaEjected', 'replicaRestored'] as const) {
        caller.node.listeners.add(name, (event: object) => events.push({ name, ...event }));
      }
      sick!.conduct = () => 'throws';
      expect(failedShare(await load(rate, 2))).toBeLessThan(0.05);
      expect(failedShare(await load(100, 30))).toBeLessThan(0.005);

      sick!.conduct = () => 'answers';
      await load(100, 10);
      sick!.jobs.length = 0;
      await load(100, 3);
      expect(sick!.jobs.length).toBeGreaterThan(80);
      const replica = { node: sick!.node.id, service: 'worker', route: 'work' };
      expect(events).toEqual([
        { name: 'replicaEjected', ...replica, reason: expect.stringContaining('HANDLER_FAILED') },
        { name: 'replicaRestored', ...replica },
      ]);
      expect(counters).toMatchObject({ ejections: 1, restorations: 1 });
      expect(caller.machine.logs).toContainEqual(
        expect.stringContaining(`Ejected ${sick!.node.id} from "work": it keeps failing`),
      );
    },
  );

  it.each([
    { sick: 2, rate: 20, most: 0.06 },
    { sick: 1, rate: 5, most: 0.06 },
    { sick: 1, rate: 1, most: 0.12 },
  ])('costs few calls with $sick sick at $rate a second', async ({ sick, rate, most }) => {
    const { replicas, load } = await startReplicas(3);
    for (const replica of replicas.slice(0, sick)) replica.conduct = () => 'throws';
    await load(rate, 2);
    expect(failedShare(await load(rate, 60))).toBeLessThan(most);
  });

  it('is soon taken back when the only other falls sick', async () => {
    const { replicas, load, counters } = await startReplicas(2);
    replicas[0]!.conduct = () => 'throws';
    await load(20, 20);
    expect(counters.ejections).toBe(1);
    replicas[0]!.conduct = () => 'answers';
    replicas[1]!.conduct = () => 'throws';
    expect(failedShare(await load(20, 10))).toBeLessThan(0.15);
  });

  it('is ejected if it fails only half of its calls', async () => {
    const { replicas, load, dice, counters } = await startReplicas(3);
    replicas[0]!.conduct = () => (dice.chance(0.5) ? 'throws' : 'answers');
    await load(100, 3);
    expect(counters.ejections).toBe(1);
  });

  it.each([1, 2, 3])(
    'stays ejected if it fails a fifth of its calls, with seed %i',
    async (seed) => {
      const { replicas, load, dice, counters } = await startReplicas(3, { seed });
      replicas[0]!.conduct = () => (dice.chance(0.2) ? 'throws' : 'answers');
      await load(100, 180);
      expect(counters).toMatchObject({ ejections: 1, restorations: 0 });
      replicas[0]!.conduct = () => 'answers';
      await load(100, 15);
      expect(counters).toMatchObject({ ejections: 1, restorations: 1 });
    },
  );

  it('is ejected by itself too', async () => {
    const { replicas, load, dice, counters } = await startReplicas(3, { isCallerReplica: true });
    replicas[0]!.conduct = () => (dice.chance(0.3) ? 'throws' : 'answers');
    await load(100, 20);
    expect(counters.ejections).toBe(1);
  });

  it('is ejected if its calls time out', async () => {
    const { replicas, load, call, counters } = await startReplicas(3);
    replicas[0]!.conduct = () => 'hangs';
    await load(200, 25, () => call(0, { timeoutMs: 300 }));
    expect(counters.ejections).toBe(1);
  });

  it('keeps its keys, and is used when the others have gone', async () => {
    const { replicas, load, call, time, counters } = await startReplicas(3);
    const [sick, ...others] = replicas;
    sick!.conduct = () => 'throws';
    await load(100, 3);
    expect(counters.ejections).toBe(1);
    expect(failedShare(await load(100, 1, (key) => call(0, { key })))).toBeGreaterThan(0.2);
    await time.settle(Promise.all(others.map(({ node }) => node.close())));
    expect(await time.settle(call())).toMatchObject({ code: 'HANDLER_FAILED' });
  });
});

describe("callers' bad input", () => {
  it.each([0.02, 0.1, 0.5, 0.9, 1])('ejects nobody at a share of %f', async (share) => {
    const { load, call, dice, counters } = await startReplicas(3, { seed: share * 100 });
    for (const rate of [10, 200]) await load(rate, 20, () => call(dice.chance(share) ? 'bad' : 0));
    expect(counters.ejections).toBe(0);
  });

  it.each([2, 3])(
    'ejects nobody if it is every call in %i, and as many replicas',
    async (count) => {
      const { load, call, counters } = await startReplicas(count);
      await load(0.8, 300, (index) => call(index % count === 0 ? 'bad' : 0));
      expect(counters.ejections).toBe(0);
    },
  );

  it('does not make a caller that is a replica eject itself', async () => {
    for (const seed of range(20)) {
      const { load, call, dice, counters } = await startReplicas(3, {
        seed,
        isCallerReplica: true,
      });
      await load(100, 10, () => call(dice.chance(0.25) ? 'bad' : 0));
      expect(counters.ejections, `seed ${seed}`).toBe(0);
    }
  });

  it('ejects nobody in bursts', async () => {
    const { load, call, counters } = await startReplicas(3);
    const bursts = (index: number) => {
      if (index % 70 === 0) range(50).forEach(() => void call('bad'));
      return call(index % 300 < 40 ? 'bad' : 0);
    };
    await load(100, 30, bursts);
    expect(counters.ejections).toBe(0);
  });
});

describe('handlers that never settle', () => {
  it('stop counting against their channel gracePeriodMs after their callers have gone', async () => {
    const { replicas, call, time } = await startReplicas(1);
    const [{ node, machine }] = replicas;
    replicas[0]!.conduct = () => 'hangs';
    const large = () => call('x'.repeat(100_000), { timeoutMs: 1_000 });
    const errors = await time.settle(Promise.all(range(45).map(large)));
    expect(errors.at(-1).message).toContain(
      'still waiting for its channel to "worker", which has 41 unfinished',
    );
    replicas[0]!.conduct = () => 'answers';
    await time.run(10_100);
    expect(await time.settle(large())).toBe('ok');
    await time.run(10);
    expect(node.stats()).toMatchObject({
      inbox: { messages: 0, bytes: 0 },
      counters: { writtenOff: 41 },
    });
    expect(machine.logs).toContainEqual(
      expect.stringContaining('The handler of "work" is still running'),
    );
  });

  it('leave their replica its share of later calls', async () => {
    const { replicas, call, time } = await startReplicas(2);
    const { node } = replicas[0]!;
    replicas[0]!.conduct = () => 'hangs';
    await time.settle(call(0, { node: node.id, timeoutMs: 100 }));
    replicas[0]!.conduct = () => 'answers';
    await time.run(10_100);
    for (const _ of range(20)) await time.settle(call());
    expect(replicas[0]!.jobs).toHaveLength(11);
  });

  it('leave it its share of other routes too, if nobody ever gives up on them', async () => {
    const { replicas, caller, call, time } = await startReplicas(2);
    const { node, jobs } = replicas[0]!;
    node.addHandlers([simpleHandler({ route: 'leak', kind: 'event', options: {} }, () => {})]);
    await time.run(100);
    void caller.node.core.oneWay.send({ route: 'leak', value: 0, options: {} }, 'emit');
    await time.run(10_200);
    for (const _ of range(20)) await time.settle(call());
    expect(jobs).toHaveLength(10);
  });

  it.each([
    ['slot', { concurrency: 1 }, undefined],
    ['key', {}, 'k'],
  ])(
    'keep their %s, and those who waited for it do not block the channel',
    async (_, options, key) => {
      const { replicas, call, time, caller } = await startReplicas(1, { options });
      const { jobs, node } = replicas[0]!;
      replicas[0]!.conduct = () => 'hangs';
      for (const wait of [11_000, 100]) {
        await time.settle(Promise.all(range(5).map(() => call(0, { key, timeoutMs: 100 }))));
        await time.run(wait);
      }
      expect([jobs.length, caller.node.stats().channels]).toEqual([1, []]);
      replicas[0]!.conduct = () => 'answers';
      jobs[0]!.complete();
      expect(await time.settle(call(0, { key }))).toBe('ok');
      expect(node.core.inbox.keys.size).toBe(0);
    },
  );

  it('are not written off while they hold their message', async () => {
    const { replicas, call, time } = await startReplicas(1);
    const { jobs, node } = replicas[0]!;
    replicas[0]!.conduct = () => 'hangs';
    await time.settle(call(0, { timeoutMs: 100 }));
    jobs[0]!.hold();
    await time.run(60_000);
    expect(node.stats().inbox.messages).toBe(1);
  });

  it('are logged once at both ends within 10 s, when they block a producer', async () => {
    const { replicas, caller, time } = await startReplicas(1);
    replicas[0]!.conduct = () => 'hangs';
    for (const value of range(1_025))
      void caller.node.core.oneWay.send({ route: 'work', value, options: {} }, 'emit');
    const stalls = () =>
      [caller, replicas[0]!].map(({ machine }) =>
        machine.logs.filter((line) => line.includes('finished none')),
      );
    await time.run(9_000);
    expect(stalls()).toEqual([[], []]);
    await time.run(1_000);
    const line = expect.stringMatching(
      /"worker".* 1024 messages of "work".*timeoutMs.*overflow: 'drop'/,
    );
    expect(stalls()).toEqual([[line], [line]]);
    await time.run(30_000);
    expect(stalls().flat()).toHaveLength(2);
  });
});

it.each(['caller', 'replica'])(
  'has deadlines right again after one call, when the %s was paused with its clock',
  async (who) => {
    const { replicas, caller, call, time } = await startReplicas(1);
    await time.settle(call());
    (who === 'caller' ? caller : replicas[0]!).machine.pause(2_000);
    await time.run(2_000);
    await time.settle(call(0, { timeoutMs: 1_000 }));
    await time.run(10);
    expect(await time.settle(call(0, { timeoutMs: 60 }))).toBe('ok');
    const { envelope, clock } = replicas[0]!.jobs.at(-1)!;
    expect(envelope.deadline - clock.now()).toBeLessThan(20);
  },
);
