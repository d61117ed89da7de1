/**
 * The states of a job. `TRANSITIONS` says how each is left.
 *
 * - `queued`: it waits for its turn, for its key, and for a slot at each of its handler's gates.
 * - `running`: its handler is at work, and has those slots.
 * - `resting`: its handler has thrown, and a plug-in has asked for another run. It keeps its slots.
 * - `detached`: as `running`, but it no longer counts against its channel, since a stream may last for
 *   hours.
 * - `writtenOff`: its handler is still at work, and keeps its slots, but the inbox has let go of it.
 *   A job gets here `gracePeriodMs` after its caller has gone, or at its handler's `timeoutMs`.
 * - `forwarding`: the slots are free. It waits for its outputs to leave, which is how backpressure
 *   travels up a flow.
 * - `lingering`: it has sent its last reply. It waits for every `hold` to be released, and for its
 *   reader to take its backlog.
 * - `done`: nothing more happens to it.
 *
 * A delivery is finished, and its credit returns, when none of its jobs `needsCredit`.
 */
export type JobState = keyof typeof TRANSITIONS;

export type JobEvent = 'start' | 'rest' | 'detach' | 'writeOff' | 'end' | 'forwarded' | 'released';

/** An event that a state does not list leaves the job as it is. docs/architecture.md draws this table. */
export const TRANSITIONS = {
  queued: { start: 'running', end: 'forwarding' },
  running: { rest: 'resting', detach: 'detached', writeOff: 'writtenOff', end: 'forwarding' },
  resting: { start: 'running', end: 'forwarding' },
  detached: { writeOff: 'writtenOff', end: 'forwarding' },
  writtenOff: { end: 'forwarding' },
  forwarding: { forwarded: 'lingering' },
  lingering: { released: 'done' },
  done: {},
} as const;
