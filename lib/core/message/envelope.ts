import type { SendOptions, Metadata } from './call-options.js';
import type { KinoErrorCode } from './kino-error.js';
import type { Payload } from './payload.js';

/** A message as its sender gives it, before it is encoded. */
export interface Message {
  readonly route: string;
  readonly value: unknown;
  readonly options: SendOptions;
  /** Whether `value` is a whole Nest packet, as a custom serializer left it. */
  readonly isPacket?: boolean;
  /** Whether it is to be stored or signed, and so must be in a format that any node reads. */
  readonly isKept?: boolean;
  readonly trace?: string | undefined;
  readonly hasBody?: boolean;
}

/** Who gets a message: one handler, one replica of each service, or every handler everywhere. */
export type Distribution = 'unicast' | 'emit' | 'broadcast';

/** Which of a node's handlers one copy of a message is for. */
export const Audience = {
  /** One handler of the route. */
  One: 0,
  /** The handlers that hear an event once for their whole service. */
  Service: 1,
  /** The handlers declared with `everyReplica`. */
  Replica: 2,
  All: 3,
} as const;
export type Audience = (typeof Audience)[keyof typeof Audience];

/** The numbers of calls that any node may answer start here. They are too many to guess. */
export const FIRST_FLOW_ID = 2 ** 52;

/** Where a flow's answer goes, and what counts as one. Calls of the same kind share one. */
export interface Callback {
  readonly node: string;
  /** Where to dial `node`. Empty on that node itself. */
  readonly address: string;
  /** The handler's first value, all of its values, an expected message, or word that it finished. */
  readonly wants: 'value' | 'stream' | 'message' | 'receipt';
  /** The typed routes that end the flow, for a caller that wants a message. */
  readonly expect: readonly string[];
  readonly codec: string;
  readonly maxBytes: number;
  /**
   * Set if the caller has the message stored, and sends it again when it misses the receipt. The number
   * changes when messages that were finished before are to be handled again.
   */
  readonly round?: number;
  /** How often a receiver has died of this stored message, as far as its caller can tell. */
  readonly crashes?: number;
  /** The caller's, of `node` and `expect`. It shows a later step of the flow who is waiting. */
  readonly signature?: string | undefined;
}

/** Says that a caller waits for the outcome of a message's flow, and how to answer it. */
export class ReplyTo {
  readonly callback: Callback;
  /** The caller's number for its call. */
  readonly id: number;
  /** The part of the flow that this message stands for. */
  readonly branch: string;
  /** When the caller stops waiting, on this node's clock. Unlike a deadline, it stops no step. */
  readonly expiry: number;

  constructor(fields: ReplyTo) {
    this.callback = fields.callback;
    this.id = fields.id;
    this.branch = fields.branch;
    this.expiry = fields.expiry;
  }
}

/** Who sent a message first, where a relay has passed it on. */
export interface Origin {
  readonly id: string;
  readonly service: string;
  readonly serial: number;
}

/** An encoded message that travels with a flow, to be sent if that fails. */
export interface UndoMessage {
  readonly route: string;
  readonly payload: Payload;
  readonly to?: string | undefined;
  readonly node?: string | undefined;
  readonly key?: string | undefined;
  /** As JSON. Unless the message is signed, it is left out if it is its flow's. */
  readonly metadata?: string | undefined;
  /** Both are set if its author has a credential. */
  readonly author?: Origin | undefined;
  readonly signature?: string | undefined;
}

/** What a signed undo message has beside the fields of any message, once it is sent. */
export type Warrant = Pick<UndoMessage, 'to' | 'node'> & { readonly signature: string };

/**
 * An encoded message with its headers. It never changes, so all copies of a message share one.
 *
 * It is a class, like everything that lives as long as a message. Once the objects of one literal
 * have outlived a garbage collection, V8 allocates all later ones in old space, which halves the rate.
 */
export class Envelope {
  readonly route: string;
  /** Counts its sender's messages. It orders them and, with the sender's id, names this one. */
  readonly serial: number;
  /** The steps of the flow before this one. */
  readonly hops: number;
  readonly payload: Payload;
  /** On this node's clock; `Infinity` for none. */
  readonly deadline: number;
  /** As JSON. */
  readonly metadata: string | undefined;
  /** The id of the flow's first message. Absent on that message itself. */
  readonly correlationId: string | undefined;
  /** Absent on a one-way message. */
  readonly replyTo: ReplyTo | undefined;
  /** Messages with one key go to one replica, and run there one at a time. */
  readonly key: string | undefined;
  readonly origin: Origin | undefined;
  /** What telemetry needs to make this message's spans part of a trace. It follows the flow. */
  readonly trace: string | undefined;
  /** What to send if this step, or a later one, fails. Oldest first. */
  readonly undo?: readonly UndoMessage[] | undefined;
  /** Whether its caller has a body for the handler to read. */
  readonly hasBody?: boolean | undefined;
  /** Shows that `origin` has written it, and that it goes by the rights of whoever has signed it. */
  readonly warrant?: Warrant | undefined;

  /** A message that is passed on gets a `serial` and a `replyTo` of its own. Spreading an envelope is slow. */
  constructor(fields: Envelope, serial = fields.serial, replyTo = fields.replyTo) {
    this.route = fields.route;
    this.serial = serial;
    this.hops = fields.hops;
    this.payload = fields.payload;
    this.deadline = fields.deadline;
    this.metadata = fields.metadata;
    this.correlationId = fields.correlationId;
    this.replyTo = replyTo;
    this.key = fields.key;
    this.origin = fields.origin;
    this.trace = fields.trace;
    this.undo = fields.undo;
    this.hasBody = fields.hasBody;
    this.warrant = fields.warrant;
  }
}

/** Whether this is a delivery of a durable message. */
export function isStored({ replyTo, hops }: Envelope): boolean {
  return replyTo?.callback.round !== undefined && hops === 0;
}

/** What a message counts for against a threshold. Both ends of a link get the same number. */
export function sizeOf({ payload, metadata, undo }: Envelope): number {
  return payload.size + (metadata?.length ?? 0) + (undo ? sizeOfUndo(undo) : 0);
}

/** Each counts 256 bytes for its headers. */
export function sizeOfUndo(messages: readonly UndoMessage[]): number {
  return messages.reduce(
    (sum, { payload, metadata }) => sum + payload.size + (metadata?.length ?? 0) + 256,
    0,
  );
}

/** What a waiting message takes up in the heap beside its payload, as measured at either end. */
export const OVERHEAD_BYTES = 1_280;

export function messageIdOf({ id, serial }: Pick<Origin, 'id' | 'serial'>): string {
  return `${id}.${serial}`;
}

/** What a dead letter needs in order to be attributed, and sent again. */
export interface MessageIdentity {
  readonly messageId?: string | undefined;
  readonly correlationId?: string | undefined;
  readonly metadata?: Metadata | undefined;
  readonly service?: string | undefined;
}

/** A `KinoError` on its way to the caller. */
export interface Failure {
  readonly code: KinoErrorCode;
  readonly message: string;
  readonly route: string;
  readonly node: string;
  readonly mayHaveRun: boolean;
  /** The step that failed; 0 is the caller's own message. */
  readonly hops: number;
  /** A later step's message, for the dead letter that it becomes if its caller has gone. */
  readonly about?: MessageIdentity | undefined;
}

export interface Reply {
  readonly callId: number;
  /** False for a value of a stream that goes on. */
  readonly isLast: boolean;
  /** The value, or a failure's details. */
  readonly payload: Payload;
  /** The value's typed route, if it is a typed message. */
  readonly type?: string | undefined;
  readonly failure?: Failure | undefined;
  /** In place of a value: a branch of the flow that has ended without an answer. */
  readonly ended?: string | undefined;
  /** Whether the payload is a batch: several values of a stream that goes on, all of `type`. */
  readonly isBatch?: boolean | undefined;
}
