import type { Venue } from './contenders/contender.js';
import type { PayloadSpec } from './payloads.js';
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
  /** How its load differs from that of its work. */
  readonly load?: Partial<Load>;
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
  /** Its lines in the summary: against Nest TCP, and with a secret against Nest TCP with TLS. */
  readonly headlines?: readonly { title: string; targets: readonly [Target, Target] }[];
  readonly targets?: readonly Target[];
  readonly isCharted?: boolean;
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

/** With the field names around it, this is 100 bytes of JSON. */
const SMALL: PayloadSpec = ['text', 77];
const small = (inFlight: number, call: Load['call'] = 'echo'): Load => ({
  call,
  inFlight,
  payload: SMALL,
});

/** kino beside Nest TCP, which it is to beat `times` over, with and without encryption. */
function race(
  title: string,
  load: Partial<Load> & Pick<Load, 'call'>,
  times?: number,
  encrypted = times,
): Work {
  const targets = [
    { of: patterns, against: [tcp], times },
    { of: secret, against: [tls], times: encrypted },
  ] as const;
  return {
    title,
    load: { inFlight: 16, payload: SMALL, ...load },
    entries: [patterns, secret, tcp, tls],
    headlines: [{ title, targets }],
  };
}

/** The same, and as a typed message too. */
function withTyped(work: Work): Work {
  const [
    {
      targets: [plain, encrypted],
    },
  ] = work.headlines as [NonNullable<Work['headlines']>[number]];
  const targets = [
    { ...plain, of: typed },
    { ...encrypted, of: secretTyped },
  ] as const;
  return {
    ...work,
    entries: [...work.entries, typed, secretTyped],
    headlines: [...work.headlines!, { title: `${work.title}, typed`, targets }],
  };
}

/** The same, beside the other transports too, and in the chart. */
function withPeers(work: Work, others: readonly Entry[], more: readonly Entry[] = []): Work {
  return {
    ...work,
    entries: [...new Set([...work.entries, ...others, ...more])],
    targets: [{ of: patterns, against: others }],
    // Transports without backpressure may fall too far behind in events to have a rate.
    isCharted: work.load.call !== 'emit',
  };
}

/** What each feature costs: its rate beside that of a plain call with the same payload. */
function features(title: string, load: Load, entries: readonly Entry[]): Work {
  const targets = entries.map((of) => ({ of, against: [patterns] }));
  return { title, load, entries: [patterns, ...entries], targets };
}

const calling = (call: Load['call'], label: string): Entry =>
  kino(`kino, ${label}`, 'patterns', { load: { call } });
const FEATURES = [
  calling('keyed', 'keys'),
  calling('receipt', 'receipts'),
  kino('kino, OpenTelemetry', 'traced'),
  kino('kino, bridge', 'bridged', { servers: 2 }),
];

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

const fetching = (payload: PayloadSpec, inFlight = 16) =>
  ({ call: 'fetch', payload, inFlight }) as const;
const paced = race(
  'CPU for each 100-byte call, at 1,000 a second',
  { ...small(1), perSecond: 1_000 },
  1,
);

export const WORKS: Record<string, Work> = {
  rows5: withPeers(race('A reply of 5 rows', fetching(['orders', 5]), 2), withEvents),
  rows100: withPeers(
    withTyped(race('A reply of 100 rows', fetching(['orders', 100]), 2)),
    withEvents,
  ),
  rows100alone: race('A reply of 100 rows, 1 in flight', fetching(['orders', 100], 1), 1.5),
  rows2000: race('A reply of 2,000 rows, 4 in flight', fetching(['orders', 2_000], 4), 2),
  echo: race('100 rows echoed', { call: 'echo', payload: ['orders', 100] }, 2),
  entities: withTyped(race('A reply of 50 entities with dates', fetching(['articles', 50]))),
  numbers: race('A reply of 2,000 numbers', fetching(['numbers', 2_000])),
  counters: race('A reply of 500 keys that never repeat', fetching(['counters', 100])),
  html: race('A reply of 40 KB of HTML', fetching(['html', 40_000]), 2),
  text: race('64 KB in one string, echoed', { call: 'echo', payload: ['text', 65_536] }, 1.5),
  longText: race('2 MB in one string, echoed, 4 in flight', {
    call: 'echo',
    payload: ['text', 2_000_000],
    inFlight: 4,
  }),
  events: withPeers(
    race('Awaited events of 1 KB', { call: 'emit', payload: ['orders', 5], inFlight: 1 }, 2),
    withEvents,
    [amongWildcards],
  ),
  guarded: race('100 bytes, with a guard, an interceptor and metadata', { call: 'guarded' }, 1.4),
  validated: race('100 bytes, with a ValidationPipe', { call: 'validated' }),
  observable: race(
    'An Observable of 2,000 rows',
    { call: 'observe', payload: ['orders', 2_000] },
    2,
  ),
  '1': withPeers(race('100 bytes, 1 in flight', small(1), 1), peers),
  '16': race('100 bytes', small(16)),
  '256': withPeers(withTyped(race('100 bytes, 256 in flight', small(256), 3, 2.5)), peers, [
    afterBurst,
    tcpAfterBurst,
    bare,
  ]),
  paced: {
    ...paced,
    headlines: paced.headlines!.map(({ title, targets: [plain, encrypted] }) => ({
      title,
      targets: [
        { ...plain, by: 'cpu' },
        { ...encrypted, by: 'cpu' },
      ],
    })),
  },
  features: features('Features, with 100 bytes', small(16), FEATURES),
  featuresLarge: features(
    'Features, with 100 rows',
    { call: 'echo', inFlight: 16, payload: ['orders', 100] },
    FEATURES,
  ),
  streams: features('2,000 rows at once, and one by one', fetching(['orders', 2_000], 4), [
    calling('observe', 'Observable'),
    calling('iterate', 'stream'),
  ]),
  bytes: {
    title: '1 MiB of bytes, 4 in flight',
    load: { call: 'echo', inFlight: 4, payload: ['bytes', 2 ** 20] },
    entries: [{ ...typed, label: 'kino, typed, echoed' }, calling('upload', 'uploaded')],
  },
  access: withAccess('100-byte requests under an access file, 256 in flight', small(256), [
    secret,
    secretTyped,
  ]),
  accessFlow: withAccess('Flows under an access file, 256 in flight', small(256, 'flow'), [
    secretFlow,
  ]),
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
