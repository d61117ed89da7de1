import assert from 'node:assert/strict';
import { MemoryNetwork } from 'nestjs-kino/testing';
import { describe, expect, it } from 'vitest';
import { Lease, LEASE_MS, MAX_DRIFT } from '../../lib/core/rendezvous/lease.js';
import { Dice, forSeeds, seedRuns } from './dice.js';
import { Machine } from './machine.js';
import { VirtualTime } from './virtual-time.js';

const STORM_MS = 20_000;
/** One lease for old promises and silences to run out, one for a vote split by a late message. */
const SOON_MS = 2 * LEASE_MS * (1 + MAX_DRIFT) + 1_000;

/** Members whose messages are lost, repeated, delayed and reordered until the storm is over. */
class Cluster {
  readonly time = new VirtualTime();
  readonly dice: Dice;
  readonly names: string[];
  readonly members = new Map<string, { lease: Lease; machine: Machine }>();
  readonly cuts = new Set<string>();
  lossRate: number;
  maxDelayMs: number;
  #starts = 0;

  constructor(
    seed: number,
    private readonly silenceMs?: number,
  ) {
    const dice = (this.dice = new Dice(seed));
    this.names = Array.from({ length: dice.pick([3, 3, 4, 5]) }, (_, index) => `m${index}`);
    this.lossRate = dice.pick([0, 0.05, 0.3]);
    this.maxDelayMs = dice.pick([2, 50, 400, 4_000]);
    for (const name of this.names) this.start(name);
  }

  get leaders() {
    return [...this.members].filter(([, { lease }]) => lease.isHeld).map(([name]) => name);
  }

  start(self: string) {
    this.crash(self);
    const machine = new Machine(this.time, new MemoryNetwork(), this.dice, MAX_DRIFT);
    const lease = new Lease({
      id: `${self}.${this.#starts++}`,
      self,
      members: this.names,
      runtime: machine.runtime,
      silenceMs: this.silenceMs,
      send: (to, message) => this.#carry(self, to, (receiver) => receiver.receive(message)),
      // A member becomes leader only at a change, so a second one cannot go unseen.
      changed: () => assert.ok(this.leaders.length <= 1, `two leaders: ${this.leaders}`),
    });
    this.members.set(self, { lease, machine });
  }

  crash(name: string) {
    const member = this.members.get(name);
    if (member) member.machine.isDead = true;
    this.members.delete(name);
  }

  storm() {
    const { dice, time, names } = this;
    const faults = [
      (name) => this.start(name),
      (name) => this.crash(name),
      (name) => this.members.get(name)?.machine.stall(dice.between(100, 3_000)),
      (name) => this.members.get(name)?.lease.standDown(),
      (name) => names.forEach((other) => dice.chance(0.6) && this.cuts.add(`${name}>${other}`)),
      () => this.cuts.clear(),
    ];
    faults.push(faults[0], faults[0]);
    dice.times(5, 40, () =>
      time.after(dice.between(0, STORM_MS), () => dice.pick(faults)(dice.pick(names))),
    );
    time.runSync(STORM_MS + 1);
  }

  #carry(from: string, to: string, deliver: (lease: Lease) => void) {
    const { dice, time } = this;
    if (this.cuts.has(`${from}>${to}`) || dice.chance(this.lossRate)) return;
    const arrive = () => {
      const member = this.members.get(to);
      member?.machine.runtime.clock.nextTurn(() => deliver(member.lease));
    };
    dice.times(1, dice.chance(0.05) ? 2 : 1, () =>
      time.after(dice.random() ** 3 * this.maxDelayMs, arrive),
    );
  }
}

function simulate(seed: number, silenceMs?: number) {
  const cluster = new Cluster(seed, silenceMs);
  const { time, dice, names } = cluster;
  cluster.storm();

  // Late messages arrive and stalls end. Then a bare majority, or more, is started afresh or left be.
  Object.assign(cluster, { lossRate: 0, maxDelayMs: 5 });
  time.runSync(4_000);
  cluster.cuts.clear();
  const absent = new Set(dice.times(0, Math.ceil(names.length / 2) - 1, () => dice.pick(names)));
  const present = names.filter((name) => !absent.has(name));
  for (const name of absent) cluster.crash(name);
  for (const name of present) if (!cluster.members.has(name)) cluster.start(name);
  // One that has stood down would never bid again.
  cluster.start(dice.pick(present));

  time.runSync(SOON_MS);
  const { leaders } = cluster;
  assert.equal(leaders.length, 1, 'no leader, though a majority can talk');
  for (let second = 0; second < 5; second++) {
    time.runSync(1_000);
    assert.deepEqual(cluster.leaders, leaders, 'the leader changed in calm weather');
  }
  assert.ok(present.every((name) => cluster.members.get(name)!.lease.holder === leaders[0]));
}

describe('the lease, under crashes, restarts, partitions, lost and reordered messages and drift', () => {
  it.each(seedRuns(3_000, 500))(
    'has one leader at most, and one soon, for seeds $from to $to',
    (run) => forSeeds(run, (seed) => simulate(seed)),
  );

  it('would have two leaders without the silence after a restart', async () => {
    await expect(
      forSeeds({ from: 1, to: 3_000 }, (seed) => simulate(seed, 0)),
    ).rejects.toMatchObject({
      cause: { message: expect.stringContaining('two leaders') },
    });
  });
});
