import type { Venue } from './contenders/contender.js';
import type { ContenderName, Load } from './player.js';

/** One line of a table. */
export interface Entry {
  readonly label: string;
  readonly contender: ContenderName;
  readonly isKino?: boolean;
  /** Whether its packages come from bench/peers. */
  readonly needsPeers?: boolean;
  readonly servers?: number;
  readonly asBuffer?: boolean;
  readonly crowd?: Venue['crowd'];
}

/** `of` is to be at least `times` the best of `against`, in rate or in messages for each CPU second. */
export interface Target {
  readonly of: Entry;
  readonly against: readonly Entry[];
  readonly times?: number;
  readonly by?: 'cpu';
}

export interface Work {
  readonly title: string;
  readonly load: Load;
  readonly entries: readonly Entry[];
  readonly targets: readonly Target[];
}

const kino = (label: string, contender: ContenderName, more?: Partial<Entry>): Entry => ({
  label,
  contender,
  isKino: true,
  ...more,
});
const patterns = kino('kino', 'patterns');
const typed = kino('kino, typed', 'typed');
const secret = kino('kino, secret', 'secretPatterns');
const secretTyped = kino('kino, typed, secret', 'secretTyped');
const buffer = kino('kino, typed, Buffer', 'typed', { asBuffer: true });
const amongWildcards = kino('kino, 100 wildcards', 'amongWildcards');
const flow = kino('kino, flow', 'typed', { servers: 3 });

const tcp: Entry = { label: 'Nest TCP', contender: 'tcp' };
const nested: Entry = { label: 'Nest TCP, nested', contender: 'tcp', servers: 3 };
const grpc: Entry = { label: 'Nest gRPC', contender: 'grpc', needsPeers: true };
const withEvents: Entry[] = [
  tcp,
  { label: 'Nest NATS', contender: 'nats', needsPeers: true },
  { label: 'Nest Redis', contender: 'redis', needsPeers: true },
  { label: 'Moleculer TCP', contender: 'moleculer', needsPeers: true },
];
const peers = [...withEvents, grpc];
const bare: Entry = { label: 'bare zeromq.js', contender: 'bareZeromq' };

const crowd = (
  label: string,
  routes: number,
  count: number,
  usedRoutes: number,
  usedPeers: number,
): Entry => kino(label, 'crowd', { crowd: { routes, peers: count, usedRoutes, usedPeers } });
const alone = crowd('1 route, 1 peer', 1, 1, 1, 1);
const crowds = [
  crowd('2,000 routes, 100 peers, calls to one route', 2000, 100, 1, 1),
  crowd('2,000 routes, 1 peer, calls to all', 2000, 1, 2000, 1),
  crowd('2,000 routes, 100 peers, calls to all', 2000, 100, 2000, 100),
];

const small = (inFlight: number, call: Load['call'] = 'request'): Load => ({
  call,
  inFlight,
  bytes: 100,
});

export const WORKS: Record<string, Work> = {
  '256': {
    title: '100-byte requests, 256 in flight',
    load: small(256),
    entries: [patterns, typed, secret, secretTyped, ...peers, bare],
    targets: [
      { of: patterns, against: peers, times: 2 },
      { of: patterns, against: [tcp], times: 1.5 },
      { of: typed, against: [patterns], times: 0.8 },
      { of: secret, against: [patterns], times: 0.8 },
    ],
  },
  '16': {
    title: '100-byte requests, 16 in flight',
    load: small(16),
    entries: [patterns, ...peers, bare],
    targets: [{ of: patterns, against: peers, times: 1 }],
  },
  '1': {
    title: '100-byte requests, 1 in flight',
    load: small(1),
    entries: [patterns, ...peers, bare],
    targets: [
      { of: patterns, against: [bare], times: 0.85 },
      { of: patterns, against: peers },
    ],
  },
  events: {
    title: 'Awaited 100-byte events, counted when handled',
    load: small(1, 'emit'),
    entries: [patterns, amongWildcards, ...withEvents],
    targets: [
      { of: patterns, against: withEvents, times: 2 },
      { of: amongWildcards, against: [patterns] },
    ],
  },
  large: {
    title: '64 KB requests, 16 in flight',
    load: { call: 'request', inFlight: 16, bytes: 64 * 1024 },
    entries: [patterns, buffer, ...peers, bare],
    targets: [
      { of: patterns, against: peers, times: 1 },
      { of: buffer, against: peers, times: 3 },
    ],
  },
  flow: {
    title: 'Three steps on three servers, 256 in flight',
    load: small(256, 'flow'),
    entries: [flow, nested],
    targets: [{ of: flow, against: [nested], times: 2 }],
  },
  crowd: {
    title: 'Many routes and peers, 256 in flight',
    load: small(256),
    entries: [alone, ...crowds],
    targets: crowds.map((of) => ({ of, against: [alone], times: 1 / 1.2, by: 'cpu' })),
  },
};
