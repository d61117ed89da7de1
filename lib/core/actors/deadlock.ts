import type { Gate } from './gate.js';
import type { Job } from './job.js';

/**
 * Whether a job that is deeper in its flow than `holder` waits for a slot or a key that `holder` has,
 * directly or behind other jobs. `FlowStep.watchForDeadlock` says why that matters.
 */
export function holdsUpDeeperJob(holder: Job, all: readonly Job[]): boolean {
  const queued = all.filter(({ state }) => state === 'queued');
  const held = new Set(exclusionsOf(holder));
  for (;;) {
    const { size } = held;
    const behind = queued.filter((job) => exclusionsOf(job).some((each) => held.has(each)));
    for (const each of behind.flatMap(exclusionsOf)) held.add(each);
    if (held.size === size)
      return behind.some(({ envelope }) => envelope.hops > holder.envelope.hops);
  }
}

/** The gates and the key at which other jobs may have to wait for this one. */
function exclusionsOf({ handler, envelope }: Job): (Gate | string)[] {
  return [handler.gates, envelope.key ?? []].flat();
}
