import { is, parseChecked, ProtocolError, type Reader, type Writer } from '../link/bytes.js';
import type { PeerIdentity } from '../link/link.js';
import { DEFAULT_THRESHOLD, type FullThreshold } from '../message/threshold.js';
import { isDialAddress } from '../network/address.js';

/** What a node's handlers of one route do. */
export const Trait = {
  /** One of them is made for requests: it is not an `@EventPattern`. */
  Answers: 1,
  /** One of them hears events once for its service. */
  HearsForService: 2,
  /** One of them hears events on every replica. */
  HearsForReplica: 4,
  /** All of them would rather lose an event than slow its producer. */
  Drops: 8,
  /** All of them may safely run twice. */
  Idempotent: 16,
  /** None of them is announced. Only the node itself ever sees this. */
  LocalOnly: 32,
} as const;

/** A node's offer to take one route. The threshold is the credit that each sender starts with. */
export interface Offer {
  readonly traits: number;
  readonly threshold: FullThreshold;
}

/** What senders need to know about a node. */
export interface NodeDescription extends PeerIdentity {
  readonly maxMessageBytes: number;
  readonly offers: ReadonlyMap<string, Offer>;
}

/** The most that one node's record may take up. */
export const MAX_RECORD_BYTES = 4 * 1024 * 1024;
const MAX_NAME_BYTES = 1024;

type Row = [route: string, traits: number, messages?: number, bytes?: number, drained?: number];

function isRows(value: unknown): value is Row[] {
  return is.listOf(
    (row) =>
      Array.isArray(row) &&
      (row.length === 2 || row.length === 5) &&
      is.text(row[0]) &&
      row.slice(1).every(is.count),
  )(value);
}

/**
 * A node's entry in the directory. Its routes stay encoded until someone asks for them: the
 * rendezvous only passes them on, and a node that sends nothing never reads them.
 */
export class NodeRecord implements NodeDescription {
  readonly id: string;
  readonly service: string;
  readonly address: string;
  readonly maxMessageBytes: number;
  readonly #routes: Buffer;
  #offers: Map<string, Offer> | undefined;

  private constructor(node: Omit<NodeDescription, 'offers'>, routes: Buffer) {
    this.id = node.id;
    this.service = node.service;
    this.address = node.address;
    this.maxMessageBytes = node.maxMessageBytes;
    this.#routes = routes;
  }

  static of(node: NodeDescription): NodeRecord {
    const rows = Array.from(node.offers, ([route, { traits, threshold }]): Row => {
      const { messages, bytes, resume } = threshold;
      const isDefault =
        messages === DEFAULT_THRESHOLD.messages &&
        bytes === DEFAULT_THRESHOLD.bytes &&
        resume === DEFAULT_THRESHOLD.resume;
      return isDefault
        ? [route, traits]
        : [route, traits, messages, bytes, +(resume === 'drained')];
    });
    const routes = Buffer.from(JSON.stringify(rows));
    if (routes.length <= MAX_RECORD_BYTES) return new NodeRecord(node, routes);
    throw new RangeError(
      `A node's routes may take ${MAX_RECORD_BYTES} bytes, not ${routes.length}.`,
    );
  }

  static read(input: Reader): NodeRecord {
    const node = {
      id: input.text(MAX_NAME_BYTES),
      service: input.text(MAX_NAME_BYTES),
      address: input.text(MAX_NAME_BYTES),
      maxMessageBytes: input.number(),
    };
    if (!isDialAddress(node.address)) throw new ProtocolError('a record has a malformed address');
    return new NodeRecord(node, input.viewOf(input.size(MAX_RECORD_BYTES)));
  }

  write(out: Writer): void {
    out.text(this.id).text(this.service).text(this.address).number(this.maxMessageBytes);
    out.bytes(this.#routes);
  }

  get offers(): ReadonlyMap<string, Offer> {
    try {
      return (this.#offers ??= this.parseOffers());
    } catch {
      // The rendezvous checks every record, so only a broken one can have sent this.
      return (this.#offers = new Map());
    }
  }

  /** Throws a `ProtocolError` if the routes are malformed. */
  parseOffers(): Map<string, Offer> {
    const rows = parseChecked(this.#routes.toString(), 'a list of routes', isRows);
    return new Map(
      rows.map(([route, traits, messages, bytes = 0, drained]) => {
        const resume = drained ? 'drained' : 'finished';
        const threshold: FullThreshold =
          messages === undefined ? DEFAULT_THRESHOLD : { messages, bytes, resume };
        return [route, { traits, threshold }];
      }),
    );
  }

  equals(other: NodeRecord): boolean {
    return this.address === other.address && this.#routes.equals(other.#routes);
  }
}
