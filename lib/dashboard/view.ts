/** What the server tells the page. It imports nothing, since the page is compiled without Node. */
export interface View {
  /** The server's `Date.now()`. */
  readonly at: number;
  readonly rendezvous: RendezvousView;
  /** Why the latest survey failed, if it did. */
  readonly problem?: string;
  readonly services: readonly ServiceView[];
  readonly traffic: readonly TrafficView[];
  readonly routes: readonly RouteView[];
  readonly blocked: Excerpt<BlockedView>;
  /** Newest first. */
  readonly deadLetters: Excerpt<DeadLetterView>;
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

export interface Latency {
  readonly p50Ms?: number;
  readonly p99Ms?: number;
}

export interface ServiceView extends Rates {
  /** Empty for the clients that have no service name. */
  readonly name: string;
  readonly series: string;
  readonly replicas: readonly ReplicaView[];
  /** Its last replica left a short while ago. */
  readonly isGone: boolean;
}

export interface ReplicaView {
  readonly id: string;
  readonly address: string;
  readonly state: 'up' | 'draining' | 'silent' | 'bridged';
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

export interface TrafficView extends Rates {
  readonly from: string;
  readonly to: string;
  readonly isBlocked: boolean;
}

export interface RouteView extends Rates, Latency {
  readonly route: string;
  readonly service: string;
  readonly series: string;
  /** Its latest rates, oldest first. */
  readonly recent: readonly number[];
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

/** Columns of equal length, oldest first. Null where nothing was measured. */
export interface Timeline {
  readonly series: string;
  readonly at: readonly number[];
  readonly perSecond: readonly (number | null)[];
  readonly failuresPerSecond: readonly (number | null)[];
  readonly p50Ms: readonly (number | null)[];
  readonly p99Ms: readonly (number | null)[];
}
