import type { AccessFile } from '../../support/access.js';

export interface Payload {
  n: number;
  text: string | Buffer;
}

/** Where the two sides of a contender meet. */
export interface Venue {
  /** A free port for each server. */
  ports: number[];
  /** The port of the broker or rendezvous, for a contender that has one. */
  broker: number;
  access?: AccessFile;
  /** How many routes, on how many peers, for a crowd; and over how many of each the calls go. */
  crowd?: { routes: number; peers: number; usedRoutes: number; usedPeers: number };
}

export interface Caller {
  /** Resolves to the payload as the server sent it back. */
  request(payload: Payload): Promise<Payload>;
  /** Resolves when the transport says that the event is sent. */
  emit?(payload: Payload): Promise<unknown>;
  /** The payload after three steps on three servers. */
  flow?(payload: Payload): Promise<Payload>;
}

/** One way to carry a call, with its defaults. */
export interface Contender {
  /** Starts server `index`. It calls `handled` for each event. */
  serve(venue: Venue, index: number, handled: (payload: Payload) => void): Promise<void>;
  connect(venue: Venue): Promise<Caller>;
}

export const HOST = '127.0.0.1';
export const QUIET = { logger: ['warn', 'error'] as ('warn' | 'error')[] };
