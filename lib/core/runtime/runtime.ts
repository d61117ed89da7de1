import { randomInt } from 'node:crypto';
import { systemClock, type Clock } from './clock.js';
import { Log, type LogSink } from './log.js';

/** All that the protocol code takes from the process it runs in, apart from a network. */
export interface Runtime {
  readonly clock: Clock;
  readonly log: Log;
  /** A number in [0, 1), which a peer cannot predict from those that it has seen. */
  readonly random: () => number;
}

/** The widest range that `randomInt` takes. */
const RANGE = 2 ** 48 - 1;

export function systemRuntime(sink: LogSink): Runtime {
  return {
    clock: systemClock,
    log: new Log(sink, systemClock),
    random: () => randomInt(RANGE) / RANGE,
  };
}

/** An id that is new at each start: `prefix` for people, then 48 random bits. */
export function freshId(prefix: string, { random }: Runtime): string {
  const bits = Math.floor(random() * 2 ** 48);
  return `${prefix}-${bits.toString(16).padStart(12, '0')}`;
}
