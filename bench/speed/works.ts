import type { Venue } from './contenders/contender.js';
import type { ContenderName, Load } from './player.js';

/** One line of a table. */
export interface Entry {
  readonly label: string;
  readonly contender: ContenderName;
  readonly isKino?: boolean;
  /** Whether it runs under an access file. */
  readonly hasAccess?: boolean;
  /** Whether its packages come from bench/peers. */
  readonly needsPeers?: boolean;
  readonly servers?: number;
  readonly asBuffer?: boolean;
  /** How many calls its processes start with, all at once. */
  readonly burst?: number;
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
const afterBurst = kino('kino, after a cold burst', 'patterns', { burst: 4_000 });
const flow = kino('kino, flow', 'typed', { servers: 3 });

const secretFlow = kino('kino, flow, secret', 'secretTyped', { servers: 3 });
const guarded = (entry: Entry): Entry => ({
  ...entry,
  label: `${entry.label}, access`,
  hasAccess: true,
});

const tcp: Entry = { label: 'Nest TCP', contender: 'tcp' };
const tcpAfterBurst: Entry = { ...tcp, label: 'Nest TCP, after a cold burst', burst: 4_000 };
const tls: Entry = { label: 'Nest TCP, TLS', contender: 'tls' };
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

const tcpCrowd: Entry = {
  label: 'Nest TCP, 100 peers',
  contender: 'tcpCrowd',
  crowd: crowds[2]!.crowd,
};

const small = (inFlight: number, call: Load['call'] = 'request'): Load => ({
  call,
  inFlight,
  bytes: 100,
});

/** kino against Nest TCP, and with a secret against Nest TCP with TLS. */
const aheadOfTcp = (plain: number, encrypted: number): Target[] => [
  { of: patterns, against: [tcp], times: plain },
  { of: secret, against: [tls], times: encrypted },
];

const few = (inFlight: number, plain: number, encrypted: number): Work => ({
  title: `100-byte requests, ${inFlight} in flight`,
  load: small(inFlight),
  entries: [patterns, secret, ...peers, tls],
  targets: [...aheadOfTcp(plain, encrypted), { of: patterns, against: peers, times: 1 }],
});

/** Each of these entries, and the same under an access file. */
function withAccess(title: string, load: Load, plain: Entry[]): Work {
  const pairs = plain.map((entry) => [entry, guarded(entry)] as const);
  const targets = pairs.map(([without, within]) => ({
    of: within,
    against: [without],
    times: 0.97,
  }));
  return { title, load, entries: pairs.flat(), targets };
}

export const WORKS: Record<string, Work> = {
  access: withAccess('100-byte requests under an access file, 256 in flight', small(256), [
    secret,
    secretTyped,
  ]),
  accessFlow: withAccess('Flows under an access file, 256 in flight', small(256, 'flow'), [
    secretFlow,
  ]),
  '256': {
    title: '100-byte requests, 256 in flight',
    load: small(256),
    entries: [patterns, typed, secret, secretTyped, afterBurst, ...peers, tls, tcpAfterBurst, bare],
    targets: [
      ...aheadOfTcp(2.7, 2.5),
      { of: patterns, against: peers, times: 2 },
      { of: typed, against: [patterns], times: 0.85 },
      { of: afterBurst, against: [patterns], times: 0.85 },
    ],
  },
  '16': few(16, 1.3, 1.3),
  '4': few(4, 1.1, 1),
  '1': few(1, 1, 1),
  paced: {
    title: '100-byte requests, 1,000 a second',
    load: { ...small(1), perSecond: 1_000 },
    entries: [patterns, secret, tcp, tls],
    targets: [
      { of: patterns, against: [tcp], times: 1, by: 'cpu' },
      { of: secret, against: [tls], times: 1, by: 'cpu' },
    ],
  },
  events: {
    title: 'Awaited 100-byte events, counted when handled',
    load: small(1, 'emit'),
    entries: [patterns, secret, amongWildcards, ...withEvents, tls],
    targets: [
      ...aheadOfTcp(2.2, 2),
      { of: patterns, against: withEvents, times: 2 },
      { of: amongWildcards, against: [patterns] },
    ],
  },
  large: {
    title: '64 KB requests, 16 in flight',
    load: { call: 'request', inFlight: 16, bytes: 64 * 1024 },
    entries: [patterns, secret, buffer, ...peers, tls],
    targets: [...aheadOfTcp(1.8, 1.1), { of: buffer, against: [tcp], times: 4 }],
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
    entries: [alone, ...crowds, tcpCrowd],
    targets: [
      ...crowds
        .slice(0, 2)
        .map((of): Target => ({ of, against: [alone], times: 1 / 1.2, by: 'cpu' })),
      { of: crowds[2]!, against: [tcpCrowd], times: 1, by: 'cpu' },
    ],
  },
};
