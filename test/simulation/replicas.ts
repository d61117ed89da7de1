import { MemoryNetwork } from 'nestjs-kino/testing';
import type { HandlerOptions } from 'nestjs-kino';
import { Gate } from '../../lib/core/actors/gate.js';
import type { JobControl } from '../../lib/core/actors/handler.js';
import { KinoNode } from '../../lib/node/kino-node.js';
import { settingsOf } from '../../lib/node/options.js';
import { RendezvousServer } from '../../lib/core/rendezvous/rendezvous-server.js';
import { Dice } from './dice.js';
import { Machine } from './machine.js';
import { VirtualTime } from './virtual-time.js';

/** What a replica does with a message: answer after 50 ms, throw at once, or never settle. */
export type Conduct = 'answers' | 'throws' | 'hangs';

/** Replicas of the route `work` and one caller, with default options, in virtual time. */
export async function startReplicas(
  count: number,
  { options = {} as HandlerOptions, seed = 1, isCallerReplica = false } = {},
) {
  const time = new VirtualTime();
  const dice = new Dice(seed);
  const memory = new MemoryNetwork({ clock: time, latencyMs: () => 0.2 + dice.random() });
  const rendezvous = '127.0.0.1:7400';
  const { network, runtime } = new Machine(time, memory, dice);
  await time.settle(new RendezvousServer({ listen: rendezvous, network }, runtime).start());
  const start = (service: string) => {
    const machine = new Machine(time, memory, dice);
    return {
      machine,
      node: new KinoNode(
        settingsOf({ rendezvous, service, network: machine.network }),
        machine.runtime,
      ),
    };
  };
  const replicas = Array.from({ length: count }, () => {
    const replica = {
      ...start('worker'),
      conduct: (() => 'answers') as () => Conduct,
      jobs: [] as JobControl[],
    };
    const run = (job: JobControl) => {
      const conduct = replica.conduct();
      replica.jobs.push(job);
      if (job.decode() === 'bad' || conduct === 'throws') job.fail('no');
      else if (conduct === 'answers')
        replica.machine.runtime.clock.after(50, () => (job.output('ok', 'last'), job.complete()));
    };
    const gates = options.concurrency
      ? [new Gate(options.concurrency, replica.node.core.inbox.scheduler)]
      : [];
    replica.node.addHandlers([
      {
        route: 'work',
        kind: 'message',
        options,
        gates,
        prepare: (job) => ({ start: () => run(job) }),
      },
    ]);
    return replica;
  });
  const caller = isCallerReplica ? replicas[0]! : start('caller');
  await time.settle(Promise.all([caller, ...replicas].map(({ node }) => node.announce())));
  await time.run(2_000);

  /** Resolves to `ok`, or to the error. */
  const call = (value: unknown = 0, callOptions = {}) =>
    caller.node.messenger
      .ask({ route: 'work', value, options: callOptions }, 'value')
      .catch((error) => error);

  /** Calls at a steady rate, and resolves to the outcomes. */
  async function load(
    perSecond: number,
    seconds: number,
    next: (index: number) => Promise<unknown> = () => call(),
  ) {
    const calls = [];
    for (let index = 0; index < perSecond * seconds; index++) {
      calls.push(next(index));
      await time.run(1_000 / perSecond);
    }
    return time.settle(Promise.all(calls));
  }
  return { time, dice, replicas, caller, call, load, counters: caller.node.core.counters };
}

export const failedShare = (outcomes: unknown[]) =>
  outcomes.filter((each) => each !== 'ok').length / outcomes.length;
