import type { MessageIdentity } from '../message/envelope.js';
import type { KinoError, KinoErrorCode } from '../message/kino-error.js';

/**
 * A one-way message that was not handled, or whose fate is unknown. `messageId`, `correlationId` and
 * `metadata` are as its handler would have seen them, and `service` is the one that missed it.
 */
export interface DeadLetter extends MessageIdentity {
  readonly error: KinoError;
  readonly route: string;
  /** A copy of the message, if this node still has it and can decode it. */
  readonly message: unknown;
}

/** What a dead letter says about its message. */
export type MessageFacts = Omit<DeadLetter, 'error' | 'route'>;

export interface PeerEvent {
  readonly node: string;
  readonly service: string | undefined;
  readonly address: string;
}

/** A channel from this node to `node`. */
export interface ChannelEvent {
  readonly node: string;
  readonly route: string;
}

/** One replica of `service`, as a sender of `route` judges it. */
export interface ReplicaEvent {
  readonly node: string;
  readonly service: string;
  readonly route: string;
}

/** What the access file can allow a service. */
export type Right = 'send' | 'handle' | 'hear' | 'relay' | 'inspect';

/** Something that the access file does not allow, as one node has seen it. */
export interface RefusalEvent {
  /** The service that lacks the right, or that has failed to prove who it is. */
  readonly service: string;
  /** Undefined if no right would allow it, as with an unknown key or a forgery. */
  readonly right: Right | undefined;
  /** The entry to add under that right: a route, or for `relay` a service. Empty if there is none. */
  readonly subject: string;
  readonly reason: string;
  /** False in the mode `audit`, which lets it pass. */
  readonly isEnforced: boolean;
}

/** What `on(event, listener)` of `ServerKino`, `ClientKino` and `MessageHub` can listen to. */
export type KinoEvents = {
  /** A link to the peer opened, or the peer is no longer busy. */
  peerUp: (event: PeerEvent) => void;
  /** The peer's event loop has not answered for about a third of a second. */
  peerBusy: (event: PeerEvent) => void;
  /** The last link to the peer closed. */
  peerLost: (event: PeerEvent & { readonly reason: string }) => void;
  /** The channel turned a message away, which now waits or goes to another replica. */
  channelBlocked: (event: ChannelEvent) => void;
  /** The channel has had room for a tenth of a second, or its link closed. */
  channelResumed: (event: ChannelEvent) => void;
  /** The replica fails this route much more often than its peers, and now gets only probes. */
  replicaEjected: (event: ReplicaEvent & { readonly reason: string }) => void;
  /** The replica has answered its probes, and has its share back. */
  replicaRestored: (event: ReplicaEvent) => void;
  deadLetter: (event: DeadLetter) => void;
  /** The access file has refused a message or a peer, or in the mode `audit` would have. */
  refused: (event: RefusalEvent) => void;
  rendezvousConnected: (event: { readonly address: string }) => void;
  /** The rendezvous went away, or could not be reached at start-up. */
  rendezvousLost: (event: { readonly address: string; readonly reason: string }) => void;
};

/** Running totals since the node was created. */
export interface KinoCounters {
  /** Copies given to a channel, second attempts included. */
  sent: number;
  received: number;
  finished: number;
  handlerFailures: number;
  /** Messages that were not started, because their deadline had passed or their caller had gone. */
  expired: number;
  /** Requests made here. */
  calls: number;
  failedCalls: number;
  /** Replies that came when nobody waited any more. */
  lateReplies: number;
  redelivered: number;
  /** Messages and replies that a full outbox refused. */
  overloaded: number;
  deadLetters: number;
  /** Times that a channel blocked. */
  blocks: number;
  peersLost: number;
  /** Turns that a periodic message skipped, because the one before was unfinished. */
  skippedTicks: number;
  /** Further tries under the option `retry`, of calls and of handlers. */
  retries: number;
  /** Times that this node ejected a replica from a route, and took one back. */
  ejections: number;
  restorations: number;
  /** Handlers that were still at work `gracePeriodMs` after their caller had gone, or at `timeoutMs`. */
  writtenOff: number;
  /** The events `refused`. */
  refusals: number;
}

/** The depth of every queue of a node at this moment, and its counters. */
export interface KinoStats {
  readonly node: string;
  /** Requests that this node waits for, streams included. */
  readonly pendingCalls: number;
  /** Messages that wait for their time. */
  readonly scheduled: number;
  /** Unfinished input, and the streams that this node produces. */
  readonly inbox: { readonly messages: number; readonly bytes: number; readonly streams: number };
  /** All that this node holds for others, and how many messages wait for a channel. */
  readonly outbox: { readonly bytes: number; readonly waiting: number };
  /** The destinations that have messages waiting. */
  readonly waiting: readonly {
    readonly route: string;
    readonly service: string | undefined;
    readonly node: string | undefined;
    readonly messages: number;
  }[];
  /** This node's channels that have unfinished messages. */
  readonly channels: readonly {
    readonly route: string;
    readonly node: string;
    readonly messages: number;
    readonly bytes: number;
    readonly blocked: boolean;
  }[];
  readonly links: readonly {
    readonly node: string;
    readonly state: 'opening' | 'open' | 'busy';
    /** Whether its frames go on the fast path. A network that stands in for ZeroMQ has none. */
    readonly path: 'zeromq' | 'direct';
    /** Why it is not on the fast path, unless that is for lack of traffic or by this node's option. */
    readonly pathProblem?: string;
    readonly unfinished: number;
    readonly unreadReplyBytes: number;
  }[];
  readonly counters: Readonly<KinoCounters>;
  /** In a network with an access file: the policy that this node has, and its own public key. */
  readonly access?: {
    readonly serial: number;
    readonly mode: 'audit' | 'enforce';
    readonly key: string | undefined;
  };
  /** With `DurableModule`: its service's backlogs as last measured. All its replicas give the same. */
  readonly durable?: readonly DurableBacklog[];
}

/** What a producer has stored for one route of a durable subscription. */
export interface DurableBacklog {
  readonly producer: string;
  /** The listener. Undefined for timers, and for messages that are not in the log yet, or that no listener takes. */
  readonly service: string | undefined;
  readonly route: string;
  /** The messages that are neither finished nor parked, and how long the oldest of them has waited. */
  readonly backlog: number;
  readonly oldestMs: number;
  readonly parked: number;
  /** How many of the backlog have failed, and will be tried again. */
  readonly retrying: number;
  /** Messages whose `delayMs` has not passed. They have no listener yet, and are not in `backlog`. */
  readonly timers: number;
  /**
   * - `orphaned`: no replica of the producer runs, so nothing is delivered.
   * - `paused`: an operator has paused the service. It is `pausing` while messages are still in flight.
   * - `retired`: the service runs without a handler of this route.
   */
  readonly state: 'active' | 'orphaned' | 'pausing' | 'paused' | 'retired';
}

/** A dead letter as tools show it: without its payload. */
export interface RecentDeadLetter {
  /** On the scale of `Date.now()`. */
  readonly at: number;
  readonly code: KinoErrorCode;
  readonly route: string;
  readonly reason: string;
}
