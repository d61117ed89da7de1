import type { MessagePort } from 'node:worker_threads';
import type { Scheduled } from '../../core/calls/schedules.js';
import type { Distribution, Envelope } from '../../core/message/envelope.js';
import type { KinoErrorCode, KinoErrorFacts } from '../../core/message/kino-error.js';
import { bufferOf } from '../../core/message/payload.js';
import type { Ending } from '../../core/monitoring/call-meter.js';
import type { MessageFacts } from '../../core/monitoring/events.js';
import type { Unsent } from '../../node/exit-flush.js';
import type { NodeOptions } from '../../node/options.js';

/** What a pool and its threads tell each other beside their links. */
export type Note =
  | { readonly kind: 'connect'; readonly port: MessagePort }
  /** From the pool: an update of the directory. From a thread that has bootstrapped: its record. */
  | { readonly kind: 'routes'; readonly frame: Uint8Array }
  | { readonly kind: 'drain' | 'close' }
  /** From the pool: the process is exiting. The thread posts what is unsent to `port`, and sets `done`. */
  | { readonly kind: 'exit'; readonly port: MessagePort; readonly done: Int32Array }
  /** From a thread that is dying. */
  | { readonly kind: 'unsent'; readonly messages: readonly Unsent[] }
  /** The thread's timers, which the pool reports as dead letters if the thread dies. */
  | ({ readonly kind: 'scheduled' } & Scheduled)
  | { readonly kind: 'unscheduled'; readonly serial: number }
  /** A message that the thread has sent, for `TestNetwork` to list and the telemetry to count. */
  | { readonly kind: 'sent'; readonly envelope: Envelope; readonly how: 'request' | Distribution }
  /** From the pool: a tool is watching the app, so the thread is to report its failures for this long. */
  | { readonly kind: 'count'; readonly forMs: number }
  /** From a thread: a failure that the app's node has not seen, for it to count as its own. */
  | { readonly kind: 'failed'; readonly ending: Ending }
  | {
      readonly kind: 'deadLetter';
      readonly error: KinoErrorFacts & { readonly code: KinoErrorCode; readonly message: string };
      readonly route: string;
      readonly facts: MessageFacts;
    };

/** A call of `forWorkers` with a class: the URL of the file that made it, and which call it is. */
export interface WorkersCall {
  readonly file: string;
  readonly id: string;
}

/** What a thread is started with. */
export interface ThreadData {
  /** The URL of its module's file, or the name of its class if it has a `workersCall`. */
  readonly module: string;
  readonly workersCall?: WorkersCall;
  /** Its address for the pool. */
  readonly address: string;
  /** What its node's id starts with. */
  readonly name: string;
  /** Whether the app has telemetry, and whether it keeps a record of what is sent. */
  readonly isTraced: boolean;
  readonly isRecorded: boolean;
  readonly options: NodeOptions;
  /** The options of the app that cannot be copied to a thread, which its module must export. */
  readonly needs: readonly string[];
  readonly logLevels: readonly string[];
}

/** Links between threads have no addresses to speak of, but a node's record needs one. */
export const POOL_ADDRESS = 'pool:1';

export function threadAddress(slot: number): string {
  return `thread:${slot + 1}`;
}

/** An envelope that was posted to another thread has its payload as a plain `Uint8Array`. */
export function restoreEnvelope(posted: Envelope): Envelope {
  const { payload } = posted;
  const body = ArrayBuffer.isView(payload.body) ? bufferOf(payload.body) : payload.body;
  return { ...posted, payload: { ...payload, body } };
}
