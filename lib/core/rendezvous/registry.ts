import { ProtocolError } from '../link/bytes.js';
import type { Connection } from '../network/network.js';
import type { Clock, Timer } from '../runtime/clock.js';
import { Departures } from './departures.js';
import { PING_MS, writePing, writeUpdate, type ClusterNews } from './protocol.js';
import type { Registration } from './registration.js';

/** How long a new, empty registry waits for the nodes that are out there. They retry sooner. */
export const SETTLE_MS = 1_200;
/** The first change goes out at once; later ones gather for this long, plus a little per node. */
const BATCH_MS = 5;
const BATCH_MS_PER_NODE = 0.1;

/**
 * How long a registry tells new nodes of a service that has gone. Each applies its own
 * `restartGraceMs`.
 */
const DEPARTURES_MS = 10 * 60_000;

interface Member {
  readonly connection: Connection;
  registration: Registration;
  hasSnapshot: boolean;
}

/**
 * The directory as a rendezvous holds it. It is soft state: a node is listed for as long as its
 * connection stands, and only changes are sent, so an idle node hears no more in a large network.
 */
export class Registry {
  readonly #clock: Clock;
  readonly #members = new Map<string, Member>();
  readonly #ids = new Map<Connection, string>();
  readonly #changed = new Set<string>();
  readonly #departures: Departures;
  readonly #settling: Timer;
  #isComplete = false;
  #publishing: Timer | undefined;
  #pinging: Timer | undefined;
  #pingedNews: string | undefined;
  #publishedAt = -Infinity;

  /** `hangUp` ends a connection that the registry has no more use for. */
  constructor(
    clock: Clock,
    settleMs: number,
    private readonly hangUp: (connection: Connection) => void,
  ) {
    this.#clock = clock;
    this.#departures = new Departures(clock, DEPARTURES_MS);
    this.#settling = clock.after(settleMs, () => {
      this.#isComplete = true;
      this.#publishSoon();
    });
  }

  /** In a cluster, pings every node from now on: at once if the members or their locations have changed. */
  pingWith({ members, locations }: ClusterNews): void {
    const news = JSON.stringify([members, locations]);
    if (news === this.#pingedNews) return;
    this.#pingedNews = news;
    this.#ping(writePing({ members, locations }));
  }

  get(id: string): Registration | undefined {
    return this.#members.get(id)?.registration;
  }

  register(connection: Connection, registration: Registration): void {
    const { id } = registration;
    if ((this.#ids.get(connection) ?? id) !== id) throw new ProtocolError('a node changed its id');
    const member = this.#members.get(id);
    if (member) this.#departures.compare(member.registration, registration);
    if (member?.connection === connection) member.registration = registration;
    else {
      // The node has noticed that its old connection is dead before this side has.
      if (member) this.#drop(member.connection);
      this.#members.set(id, { connection, registration, hasSnapshot: false });
      this.#ids.set(connection, id);
    }
    this.#changed.add(id);
    this.#publishSoon();
  }

  remove(connection: Connection): void {
    const id = this.#ids.get(connection);
    if (id === undefined) return;
    this.#departures.compare(this.#members.get(id)!.registration, undefined);
    this.#ids.delete(connection);
    this.#members.delete(id);
    this.#changed.add(id);
    this.#publishSoon();
  }

  /** Hangs up on every node. None is reported gone, so each keeps the routes that it knows. */
  close(): void {
    this.#settling.cancel();
    this.#publishing?.cancel();
    this.#pinging?.cancel();
    for (const connection of this.#ids.keys()) this.#drop(connection);
    this.#members.clear();
  }

  #drop(connection: Connection): void {
    this.#ids.delete(connection);
    this.hangUp(connection);
  }

  #ping(frame: Buffer): void {
    for (const connection of this.#ids.keys()) connection.send(frame);
    this.#pinging?.cancel();
    this.#pinging = this.#clock.after(PING_MS, () => this.#ping(frame));
  }

  #publishSoon(): void {
    const gapMs = BATCH_MS + BATCH_MS_PER_NODE * this.#members.size;
    const waitMs = Math.max(0, this.#publishedAt + gapMs - this.#clock.now());
    this.#publishing ??= this.#clock.after(waitMs, () => this.#publish());
  }

  #publish(): void {
    this.#publishing = undefined;
    const isComplete = this.#isComplete;
    const changed = [...this.#changed];
    this.#changed.clear();
    const delta = writeUpdate({
      isSnapshot: false,
      isComplete,
      registrations: changed.flatMap((id) => this.#members.get(id)?.registration ?? []),
      removed: changed.filter((id) => !this.#members.has(id)),
    });
    const members = [...this.#members.values()];
    for (const { connection, hasSnapshot } of members) if (hasSnapshot) connection.send(delta);

    // Newcomers hear last, so that by the time one knows it is listed, the others know it too.
    let snapshot: Buffer | undefined;
    for (const member of members.filter(({ hasSnapshot }) => !hasSnapshot)) {
      snapshot ??= writeUpdate({
        isSnapshot: true,
        isComplete,
        registrations: members.map(({ registration }) => registration),
        removed: [],
        departures: this.#departures.list(),
      });
      member.hasSnapshot = true;
      member.connection.send(snapshot);
    }
    this.#publishedAt = this.#clock.now();
  }
}
