/** What the server tells the page. It imports nothing, since the page is compiled without Node. */
export interface View extends Queued {
  /** The server's `Date.now()`. */
  readonly at: number;
  readonly rendezvous: RendezvousView;
  /** Why the latest survey failed, if it did. */
  readonly problem?: string;
  /** The length of a time, within the last minute, of which there are no figures. */
  readonly uncountedMs?: number;
  /** All messages, and all requests as their callers saw them end. */
  readonly messages: Rates & { readonly failedLately: number };
  readonly calls: Rates;
  readonly services: readonly ServiceView[];
  readonly traffic: readonly TrafficView[];
  readonly routes: readonly RouteView[];
  readonly blocked: Excerpt<BlockedView>;
  /** Newest first. */
  readonly deadLetters: Excerpt<DeadLetterView>;
  /** In a network with an access file: its mode, and what it has refused, the latest first. */
  readonly access?:
    { readonly mode: 'audit' | 'enforce'; readonly refusals: Excerpt<RefusalView> } | undefined;
  /** Those with parked messages first, and then those with old ones. */
  readonly backlogs: Excerpt<BacklogView>;
  readonly history: Timeline;
}

export interface Excerpt<Item> {
  readonly total: number;
  readonly items: readonly Item[];
}

export type RendezvousView =
  | { readonly state: 'connecting' }
  | { readonly state: 'connected'; readonly leader: string }
  | { readonly state: 'lost'; readonly address: string; readonly reason: string };

export interface Rates {
  readonly perSecond: number;
  readonly failuresPerSecond: number;
}

/** Messages that wait for a handler which is down or far behind, and durable ones that wait for an operator. */
export interface Queued {
  readonly waiting: number;
  readonly parked: number;
}

export interface Latency {
  /** Time in the handler. */
  readonly p50Ms?: number;
  readonly p99Ms?: number;
  /** Time from a call until its first answer or its failure. */
  readonly callerP50Ms?: number;
  readonly callerP99Ms?: number;
}

export interface ServiceView extends Rates, Queued {
  /** Empty for the clients that have no service name. */
  readonly name: string;
  readonly series: string;
  readonly replicas: readonly ReplicaView[];
  /** Those that have gone within the last minute. */
  readonly goneReplicas: readonly GoneReplicaView[];
  /** It has no replica left. */
  readonly isGone: boolean;
  /** No replica offers a route. */
  readonly isDown: boolean;
  /** At some time in the last minute, at least 1% of its messages failed. */
  readonly hasFailed: boolean;
}

export interface GoneReplicaView {
  readonly id: string;
  readonly address: string;
  /** It went without a goodbye, as in a crash. */
  readonly isLost: boolean;
  readonly agoMs: number;
}

export interface ReplicaView {
  readonly id: string;
  readonly address: string;
  /** `bridged` lies beyond a bridge. `cut off` is a bridge that cannot reach its other rendezvous. */
  readonly state: 'up' | 'draining' | 'silent' | 'bridged' | 'cut off';
  readonly problem?: string;
  readonly unfinished?: number;
  readonly links?: readonly LinksView[];
}

/** The links of a replica that go the same way for the same reason. */
export interface LinksView {
  readonly path: 'zeromq' | 'direct';
  readonly problem?: string;
  readonly peers: readonly string[];
}

export interface TrafficView extends Rates, Queued {
  readonly from: string;
  readonly to: string;
  readonly isBlocked: boolean;
  /** At some time in the last minute, at least 1% of its messages failed. */
  readonly hasFailed: boolean;
}

export interface RouteView extends Rates, Latency, Queued {
  readonly route: string;
  /** Absent if no one service is known to handle it. */
  readonly service?: string;
  readonly series: string;
  /** Its latest rates, oldest first. */
  readonly recent: readonly number[];
  /** Those of the last minute, the most frequent first. */
  readonly failures: readonly FailureView[];
  /** The code of its latest dead letter in the last minute, which may be from before counting began. */
  readonly deadLetterCode?: string;
  /** It has no handler, and messages wait for it or have failed on it in the last minute. */
  readonly isUnhandled: boolean;
}

export interface FailureView {
  readonly code: string;
  /** The later step of the flow that failed, if it was not the route itself. */
  readonly step?: string;
  readonly times: number;
  readonly agoMs: number;
}

export interface BlockedView {
  readonly route: string;
  readonly from: { readonly node: string; readonly service: string };
  readonly to: { readonly node: string; readonly service: string };
  readonly unfinished: number;
  readonly waiting: number;
}

export interface DeadLetterView {
  readonly at: number;
  readonly code: string;
  readonly route: string;
  readonly reason: string;
  readonly service: string;
  /** How many like it there are. This is the newest. */
  readonly times: number;
}

export interface RefusalView {
  readonly service: string;
  readonly right: string | undefined;
  readonly subject: string;
  readonly reason: string;
  readonly times: number;
  readonly agoMs: number;
}

/** What a durable producer has stored for one listener of one route. */
export interface BacklogView {
  readonly producer: string;
  /** Absent for messages that have yet to be dispatched, or that no listener takes. */
  readonly listener?: string;
  readonly route: string;
  readonly backlog: number;
  readonly oldestMs: number;
  readonly parked: number;
  /** Its oldest message has waited for 30 seconds or more. */
  readonly isOld: boolean;
  /** How long ago these figures were reported, if the producer has gone or does not answer. */
  readonly staleMs?: number;
}

/** Columns of equal length, oldest first. Null where nothing was measured. */
export interface Timeline {
  readonly series: string;
  readonly at: readonly number[];
  readonly perSecond: readonly (number | null)[];
  readonly failuresPerSecond: readonly (number | null)[];
  readonly p50Ms: readonly (number | null)[];
  readonly p99Ms: readonly (number | null)[];
  readonly callerP50Ms: readonly (number | null)[];
  readonly callerP99Ms: readonly (number | null)[];
}
