import { parseChecked, ProtocolError, type Reader, type Writer } from '../link/bytes.js';
import type { PeerIdentity } from '../link/hello.js';
import { DEFAULT_THRESHOLD, type FullThreshold } from '../message/threshold.js';
import { isDialAddress } from '../network/address.js';
import { count, listOf, optional, refuse, shaped, text, wholeNumber } from '../runtime/checks.js';
import type { NodeDescription, Offer } from './offer.js';

/** The most that one node's routes may take up. */
export const MAX_ROUTES_BYTES = 4 * 1024 * 1024;
const MAX_NAME_BYTES = 1024;

type Row = [route: string, traits: number, messages?: number, bytes?: number, drained?: number];

type BarredRow = [route: string, uses: number];

interface Relayed {
  id: string;
  service: string;
  distance: number;
  maxMessageBytes: number;
  startedAt?: number | undefined;
  rows: Row[];
  barred?: BarredRow[] | undefined;
}

interface Routes {
  /** Differs after any change of handlers, even one that is undone, so senders hear of each. */
  revision: number;
  startedAt?: number | undefined;
  key?: string | undefined;
  rows: Row[];
  relayed: Relayed[];
}

export const checkRows = listOf<Row>((row, name) => {
  if (!Array.isArray(row) || (row.length !== 2 && row.length !== 5)) refuse(name, 'a row', row);
  return row.map((cell, index) => (index === 0 ? text : count)(cell, name)) as Row;
});

const checkRoutes = shaped<Routes>({
  revision: count,
  startedAt: optional(count),
  key: optional(text),
  rows: checkRows,
  relayed: listOf(
    shaped<Relayed>({
      id: text,
      service: text,
      distance: wholeNumber(1),
      maxMessageBytes: count,
      startedAt: optional(count),
      rows: checkRows,
      barred: optional((rows, name) => checkRows(rows, name).map(([route, uses]) => [route, uses])),
    }),
  ),
});

/** Takes out of a node's offers what the policy does not allow. */
export type Screen = (node: NodeDescription) => NodeDescription;

type Header = PeerIdentity & { readonly maxMessageBytes: number };

/**
 * A node's entry in the directory. Its routes stay encoded until someone asks for them: the
 * rendezvous only passes them on, and a node that sends nothing never reads them.
 */
export class Registration implements PeerIdentity {
  readonly id: string;
  readonly service: string;
  readonly address: string;
  readonly maxMessageBytes: number;
  readonly #routes: Buffer;
  readonly #screen: Screen | undefined;
  #nodes: NodeDescription[] | undefined;
  #revision = 0;

  private constructor(header: Header, routes: Buffer, screen?: Screen) {
    this.#screen = screen;
    this.id = header.id;
    this.service = header.service;
    this.address = header.address;
    this.maxMessageBytes = header.maxMessageBytes;
    this.#routes = routes;
  }

  /** `beyond` are the nodes that `node` relays to, at their distance from whoever reads the registration. */
  static of(
    node: NodeDescription,
    revision = 0,
    beyond: readonly NodeDescription[] = [],
  ): Registration {
    const relayed = beyond.map(
      ({ id, service, distance, maxMessageBytes, startedAt, offers, barred }) => ({
        id,
        service,
        distance,
        maxMessageBytes,
        startedAt,
        rows: rowsOf(offers),
        barred: barred?.size ? [...barred] : undefined,
      }),
    );
    const own = { revision, startedAt: node.startedAt, key: node.key, rows: rowsOf(node.offers) };
    const routes = Buffer.from(JSON.stringify({ ...own, relayed }));
    if (routes.length <= MAX_ROUTES_BYTES)
      return new Registration({ ...node.gateway, maxMessageBytes: node.maxMessageBytes }, routes);
    throw new RangeError(
      `A node's routes may take ${MAX_ROUTES_BYTES} bytes, not ${routes.length}.`,
    );
  }

  static read(input: Reader): Registration {
    const header = {
      id: input.text(MAX_NAME_BYTES),
      service: input.text(MAX_NAME_BYTES),
      address: input.text(MAX_NAME_BYTES),
      maxMessageBytes: input.number(),
    };
    if (!isDialAddress(header.address))
      throw new ProtocolError('a registration has a malformed address');
    return new Registration(header, input.viewOf(input.size(MAX_ROUTES_BYTES)));
  }

  /** The same entry, with its nodes as they pass `screen`. */
  through(screen: Screen | undefined): Registration {
    return screen === this.#screen ? this : new Registration(this, this.#routes, screen);
  }

  write(out: Writer): void {
    out.text(this.id).text(this.service).text(this.address).number(this.maxMessageBytes);
    out.bytes(this.#routes);
  }

  /** The node itself, then those that it relays to. */
  get nodes(): readonly NodeDescription[] {
    try {
      return (this.#nodes ??= this.parse());
    } catch {
      // The rendezvous checks every registration, so only a broken one can have sent this.
      return (this.#nodes = []);
    }
  }

  /** Its nodes if it may offer one of `routes`. Otherwise none, and it stays encoded. */
  nodesIfOffering(routes: ReadonlyMap<string, unknown>): readonly NodeDescription[] {
    if (this.#nodes) return this.#nodes;
    try {
      const { rows, relayed } = JSON.parse(this.#routes.toString()) as Routes;
      return relayed.length > 0 || rows.some((row) => routes.has(row[0])) ? this.nodes : [];
    } catch {
      return [];
    }
  }

  /** 0 until the node offers its handlers, and again once it drains. */
  get revision(): number {
    return this.nodes.length > 0 ? this.#revision : 0;
  }

  /** Throws a `ProtocolError` if the routes are malformed. */
  parse(): NodeDescription[] {
    const { revision, startedAt, key, rows, relayed } = parseChecked(
      this.#routes.toString(),
      'a list of routes',
      checkRoutes,
    );
    this.#revision = revision;
    const itself: Relayed = {
      id: this.id,
      service: this.service,
      distance: 0,
      maxMessageBytes: this.maxMessageBytes,
      startedAt,
      rows,
    };
    const nodes = [itself, ...relayed].map((node) => ({
      id: node.id,
      service: node.service,
      distance: node.distance,
      maxMessageBytes: node.maxMessageBytes,
      startedAt: node.startedAt,
      key: node === itself ? key : undefined,
      offers: offersOf(node.rows),
      barred: node.barred && new Map(node.barred),
      gateway: this,
    }));
    return this.#screen ? nodes.map(this.#screen) : nodes;
  }

  /** What its routes take up on the wire. */
  get bytes(): number {
    return this.#routes.length;
  }

  equals(other: Registration): boolean {
    return this.address === other.address && this.#routes.equals(other.#routes);
  }
}

export function rowsOf(offers: ReadonlyMap<string, Offer>): Row[] {
  return Array.from(offers, ([route, { traits, threshold }]): Row => {
    const { messages, bytes, resume } = threshold;
    const isDefault =
      messages === DEFAULT_THRESHOLD.messages &&
      bytes === DEFAULT_THRESHOLD.bytes &&
      resume === DEFAULT_THRESHOLD.resume;
    return isDefault ? [route, traits] : [route, traits, messages, bytes, +(resume === 'drained')];
  });
}

export function offersOf(rows: Row[]): Map<string, Offer> {
  return new Map(
    rows.map(([route, traits, messages, bytes = 0, drained]) => {
      const resume = drained ? 'drained' : 'finished';
      const threshold: FullThreshold =
        messages === undefined ? DEFAULT_THRESHOLD : { messages, bytes, resume };
      return [route, { traits, threshold }];
    }),
  );
}
