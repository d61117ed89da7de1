/**
 * The states of a job, in the order in which it passes them. It may skip some, and only a retry goes back.
 *
 * - `queued`: it waits for its turn, for its key, and for a slot at each of its handler's gates. It
 *   then becomes `running`; or `forwarding`, if its deadline has passed or as soon as its caller goes.
 * - `running`: its handler is at work, and has those slots. It becomes `forwarding` when the handler
 *   ends, however that ends.
 * - `resting`: its handler has thrown, and has the option `retry`. It keeps its slots, and becomes
 *   `running` again after a delay.
 * - `detached`: as `running`, but it no longer counts against its channel. A job gets here when the
 *   first value of its stream has left.
 * - `writtenOff`: its handler is still at work, and keeps its slots, but the inbox has let go of it.
 *   A job gets here `gracePeriodMs` after its caller has gone, or at its handler's `timeoutMs`.
 * - `forwarding`: the slots are free. It waits for its outputs to leave, which is how backpressure
 *   travels up a flow. It then sends its last reply, and becomes `lingering`.
 * - `lingering`: it waits for every `hold` to be released, and for its reader to take its backlog.
 * - `done`: nothing more happens to it.
 *
 * A delivery is finished, and its credit returns, when none of its jobs `needsCredit`.
 */
export type JobState =
  | 'queued'
  | 'running'
  | 'resting'
  | 'detached'
  | 'writtenOff'
  | 'forwarding'
  | 'lingering'
  | 'done';
