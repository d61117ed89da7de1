import type { KinoError } from '../message/kino-error.js';

/** A one-way message that was not handled, or whose fate is unknown. */
export interface DeadLetter {
  readonly error: KinoError;
  readonly route: string;
  /** A copy of the message, if this node still has it and can decode it. */
  readonly message: unknown;
}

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
  deadLetter: (event: DeadLetter) => void;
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
}
