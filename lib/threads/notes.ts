import type { MessagePort } from 'node:worker_threads';
import type { Distribution, Envelope } from '../message/envelope.js';
import type { KinoErrorCode, KinoErrorFacts } from '../message/kino-error.js';
import type { NodeOptions } from '../node/options.js';

/** What a pool and its threads tell each other beside their links. */
export type Note =
  | { readonly kind: 'connect'; readonly port: MessagePort }
  /** From the pool: an update of the directory. From a thread that has bootstrapped: its record. */
  | { readonly kind: 'routes'; readonly frame: Uint8Array }
  | { readonly kind: 'drain' | 'close' }
  /** For a network in a test, which keeps a record. */
  | { readonly kind: 'sent'; readonly envelope: Envelope; readonly how: 'request' | Distribution }
  | {
      readonly kind: 'deadLetter';
      readonly error: KinoErrorFacts & { readonly code: KinoErrorCode; readonly message: string };
      readonly route: string;
      readonly message: unknown;
    };

/** What a thread is started with. */
export interface ThreadData {
  readonly module: string;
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

export function bufferOf({ buffer, byteOffset, length }: Uint8Array): Buffer {
  return Buffer.from(buffer, byteOffset, length);
}
