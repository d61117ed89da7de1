import type { AccessFile } from '../../support/access.js';
import { payloadsOf, type PayloadSpec } from '../payloads.js';

export interface Payload {
  n: number;
  data: unknown;
}

/** Asks for the payload of that kind and size whose turn it is. */
export interface Query {
  n: number;
  spec: PayloadSpec;
  seed: number;
}

export function answerTo({ n, spec, seed }: Query): Payload {
  const payloads = payloadsOf(spec, seed);
  return { n, data: payloads[n % payloads.length] };
}

/** Where the two sides of a contender meet. */
export interface Venue {
  /** A free port for each server. */
  ports: number[];
  /** The port of the broker or rendezvous, for a contender that has one. */
  broker: number;
  /** The port of the rendezvous of a second network, which a bridge joins to the first. */
  farBroker: number;
  access?: AccessFile;
  /** How many routes, on how many peers, for a crowd; and over how many of each the calls go. */
  crowd?: { routes: number; peers: number; usedRoutes: number; usedPeers: number };
}

/** The calls that send a payload. Each resolves to it as the server sent it back, except `emit`. */
export interface Sends {
  echo(payload: Payload): Promise<Payload>;
  /** Resolves when the transport says that the event is sent. */
  emit?(payload: Payload): Promise<unknown>;
  /** Through three steps on three servers. */
  flow?(payload: Payload): Promise<Payload>;
  /** With metadata of its own, past a guard that reads that, and an interceptor. */
  guarded?(payload: Payload): Promise<Payload>;
  /** Past a `ValidationPipe`. */
  validated?(payload: Payload): Promise<Payload>;
  /** One of 100 keys, which each run one call at a time. */
  keyed?(payload: Payload): Promise<Payload>;
  /** As an event that resolves when it has been handled. */
  receipt?(payload: Payload): Promise<Payload>;
  /** Its bytes go in chunks, and their number comes back. */
  upload?(payload: Payload): Promise<Payload>;
}

/** The calls that ask for a payload. */
export interface Fetches {
  fetch?(query: Query): Promise<Payload>;
  /** Its rows come one by one, from an Observable. */
  observe?(query: Query): Promise<Payload>;
  /** Its rows come one by one, from a generator, as fast as they are taken. */
  iterate?(query: Query): Promise<Payload>;
}

export interface Caller extends Sends, Fetches {}

/** One way to carry a call, with its defaults. */
export interface Contender {
  /** Starts server `index`. It calls `handled` for each event. */
  serve(venue: Venue, index: number, handled: (payload: Payload) => void): Promise<void>;
  connect(venue: Venue): Promise<Caller>;
}

export const HOST = '127.0.0.1';
export const QUIET = { logger: ['warn', 'error'] as ('warn' | 'error')[] };
