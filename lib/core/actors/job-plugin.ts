import type { Delivery } from '../link/link-receiver.js';
import type { Envelope } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import type { ActorOutput } from '../message/next-steps.js';
import type { Outcome, Setback } from '../message/outcome.js';
import type { Publication } from '../router/fan-out.js';
import type { Handler, JobControl } from './handler.js';

/** The outputs of a job, as a plug-in sees them. */
export interface Outputs {
  readonly job: JobControl;
  /** Whether the job has already sent a next step to one handler. */
  readonly hasSentStep: boolean;
  /** Gives the caller this message as the last reply. */
  answer(message: object): void;
}

/** How a feature takes part in jobs. A `KinoError` from either method about outputs fails the job. */
export interface JobPlugin {
  /** Returns a handler that takes this delivery in place of those of its route, if one is to. */
  substituteFor?(delivery: Delivery): Handler | undefined;
  jobQueued?(job: JobControl): void;
  /** Takes the outputs that are meant for it, and returns the others. */
  takeOutputs?(given: readonly ActorOutput[], of: Outputs): readonly ActorOutput[];
  /** These outputs are about to leave. It may change the list. */
  outputsLeaving?(job: JobControl, leaving: Publication[], answersCaller: boolean): void;
  /** A step that this node sent on could not be delivered, or was lost on its way. */
  stepLost?(setback: Setback<Envelope>): void;
  /** The handler has thrown. Returns the wait before it runs again, if it is to. */
  rerunAfter?(job: JobControl, setback: Setback): number | undefined;
  /** The job's signal has aborted. */
  jobAborted?(job: JobControl, reason: KinoError): void;
  /** The handler has ended, or will never run. It may still hold its message. */
  handlerEnded?(job: JobControl): void;
  /** Called once, when the outcome is final. The node may have given up on a handler that still runs. */
  jobEnded?(job: JobControl, outcome: Outcome): void;
}
