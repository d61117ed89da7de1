import { ProtocolError } from '../link/bytes.js';
import { greeting, Refusal } from '../link/greeting.js';
import { formatAddress, isWildcard } from '../network/address.js';
import { closeAtDisconnect } from '../network/cluster-worker.js';
import type { Connection, ConnectionListener, Listener } from '../network/network.js';
import { safeToBind } from '../network/security.js';
import { zmqNetwork } from '../network/zmq/zmq-network.js';
import type { Timer } from '../runtime/clock.js';
import { describeError } from '../runtime/log.js';
import { freshId, type Runtime } from '../runtime/runtime.js';
import { unopposed, type Campaign } from './election.js';
import { Gatekeeper } from './gatekeeper.js';
import type { PolicySource } from './policy-keeper.js';
import { readIntroduction, readPolicy, readRegistration, type Welcome } from './protocol.js';
import { Registry, SETTLE_MS } from './registry.js';
import { rendezvousSettingsOf } from './rendezvous-options.js';
import type { RendezvousOptions, RendezvousSettings } from './rendezvous-options.js';

interface Extras {
  readonly settleMs?: number;
  /** In place of the file that `access` names. */
  readonly policySource?: PolicySource;
}

type FrameReader = (frame: Buffer) => void;

/** How long a leader keeps its nodes without its lease, unless it hears of another leader. */
const LAPSE_MS = 1_000;

/**
 * Where nodes meet. It tells each what the others handle, and carries none of their messages. In a
 * cluster the leader does that, and the other members send nodes to it.
 */
export class RendezvousServer {
  readonly id: string;
  readonly #settings: RendezvousSettings;
  readonly #runtime: Runtime;
  readonly #extras: Extras;
  #gatekeeper: Gatekeeper | undefined;
  #starting: Promise<void> | undefined;
  #closing: Promise<void> | undefined;
  #listener: Listener | undefined;
  #campaign: Campaign | undefined;
  #advertised = '';
  /**
   * The directory, while this server leads. It starts empty each time that the server becomes the
   * leader.
   */
  #registry: Registry | undefined;
  #ledAt = -Infinity;
  #lapse: Timer | undefined;
  #stopClosingAtDisconnect: (() => void) | undefined;

  /** @internal */
  constructor(options: RendezvousOptions, runtime: Runtime, extras: Extras = {}) {
    this.#extras = extras;
    this.#settings = rendezvousSettingsOf(options);
    this.#runtime = runtime;
    this.id = freshId('rendezvous', runtime);
  }

  /** The `host:port` that it listens on, once it has started. */
  get address(): string {
    if (!this.#listener) throw new Error('The rendezvous is not listening. Start the app first.');
    return formatAddress(this.#listener.address);
  }

  /** Whether it holds the directory now. A server on its own always does. */
  get isLeader(): boolean {
    return !this.#closing && this.#campaign?.leader === this.#advertised;
  }

  /** @internal */
  start(): Promise<void> {
    return (this.#starting ??= this.#start().catch((error) => {
      this.#gatekeeper?.close();
      throw error;
    }));
  }

  /** @internal */
  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  get #isClustered(): boolean {
    return this.#settings.election !== unopposed;
  }

  async #start(): Promise<void> {
    const runtime = this.#runtime;
    const { network = zmqNetwork, listen, advertise = listen, secret, election } = this.#settings;
    if (this.#isClustered && isWildcard(advertise.host)) {
      throw new Error(
        `A member that listens on ${advertise.host} needs "advertise": its address for others.`,
      );
    }
    const { credential, peerTimeoutMs: timeoutMs } = this.#settings;
    const gatekeeper = await this.#openGate();
    const host = await network.attach({
      owner: this.id,
      secrets: secret?.() ?? [],
      credential,
      keepsSharedKey: true,
      timeoutMs,
      log: runtime.log,
      reportsHandshakes: true,
    });
    const ip = await safeToBind(host, listen, this.#settings);
    const listener = await host.listen(ip, (connection) => this.#accept(connection));
    const address = formatAddress({ ...advertise, port: advertise.port || listener.address.port });
    this.#advertised = address;
    try {
      this.#campaign = election.start({
        id: this.id,
        address,
        bound: listener.address,
        host: { ...host, dial: (to, hearer) => host.dial(to, hearer, gatekeeper?.memberKeys) },
        runtime,
        changed: () => this.#review(),
      });
    } catch (error) {
      await listener.close();
      throw error;
    }
    this.#listener = listener;
    this.#stopClosingAtDisconnect = closeAtDisconnect(() => void this.close());
    runtime.log.info(`Rendezvous listening on ${this.address}`);
    this.#review();
  }

  async #openGate(): Promise<Gatekeeper | undefined> {
    const { access, credential } = this.#settings;
    if (!access || !credential) return undefined;
    // Only a rendezvous that has a file loads the code that parses one.
    const source =
      this.#extras.policySource ??
      new (await import('./policy-file.js')).PolicyFile(access, this.#runtime.clock);
    this.#gatekeeper = new Gatekeeper(credential, source, this.#runtime, this.#hangUp);
    await this.#gatekeeper.start();
    return this.#gatekeeper;
  }

  async #close(): Promise<void> {
    await this.#starting?.catch(() => {});
    this.#gatekeeper?.close();
    this.#stopClosingAtDisconnect?.();
    this.#review();
    await this.#campaign?.close();
    await this.#listener?.close();
    this.#runtime.log.close();
  }

  #review(): void {
    const { isLeader } = this;
    const { clock, log } = this.#runtime;
    this.#lapse?.cancel();
    if (isLeader) this.#ledAt = clock.now();
    // A lease that lapses under load is often won back at once. Hanging up would add to the load.
    const graceMs =
      this.#closing || this.#campaign?.leader ? 0 : this.#ledAt + LAPSE_MS - clock.now();
    if (graceMs > 0) this.#lapse = clock.after(graceMs, () => this.#review());
    else if (isLeader !== (this.#registry !== undefined)) {
      this.#registry?.close();
      this.#registry = isLeader
        ? new Registry(clock, this.#extras.settleMs ?? SETTLE_MS, this.#hangUp)
        : undefined;
      const news = isLeader ? 'leads' : 'no longer leads';
      if (this.#isClustered) log.info(`${this.#advertised} ${news} the cluster`);
    }
    if (this.#isClustered) this.#registry?.pingWith(this.#campaign!);
  }

  #accept(connection: Connection): ConnectionListener {
    let read: FrameReader | undefined;
    return {
      frame: (frame) => {
        try {
          if (read) read(frame);
          else read = this.#welcome(frame, connection);
        } catch (error) {
          const refusal = describeError(error);
          const serial = error instanceof Refusal ? error.serial : undefined;
          if (!serial)
            this.#runtime.log.warnSparingly('protocol', `Closed a connection: ${refusal}.`);
          if (!read) connection.send(greeting('rendezvous', { refusal, serial }));
          this.#hangUp(connection);
        }
      },
      closed: () => this.#forget(connection),
    };
  }

  readonly #hangUp = (connection: Connection): void => {
    this.#forget(connection);
    connection.close();
  };

  #forget(connection: Connection): void {
    this.#registry?.remove(connection);
    this.#gatekeeper?.left(connection);
  }

  /** Answers a greeting, and returns what reads the frames after it. */
  #welcome(frame: Buffer, connection: Connection): FrameReader {
    const introduction = readIntroduction(frame);
    const { members, location } = introduction;
    const [campaign, gatekeeper] = [this.#campaign, this.#gatekeeper];
    // A lease may have run out while this event loop was blocked.
    this.#review();
    const registry = this.isLeader ? this.#registry : undefined;
    // A follower only sends a node on, and its own file may be behind.
    if (members || registry) gatekeeper?.admit(connection, introduction);
    const fromMember = members && campaign?.accept?.(members, location);
    if (members && !fromMember) throw new ProtocolError('that server has no "cluster" option');
    const others = campaign?.locations?.filter(({ id }) => id !== this.id);
    const welcome: Welcome = {
      isLeader: registry !== undefined,
      isClustered: this.#isClustered,
      members: [campaign?.leader ?? [], campaign?.members ?? []]
        .flat()
        .filter(() => this.#isClustered),
      location: campaign?.locations?.find(({ id }) => id === this.id),
      locations: others?.length ? others : undefined,
      access: gatekeeper?.newsFor(connection),
    };
    connection.send(greeting('rendezvous', welcome));
    if (fromMember) return fromMember;
    if (!registry) connection.close();
    else gatekeeper?.sendPolicy(connection);
    return (next) => {
      if (!registry || registry !== this.#registry) return this.#hangUp(connection);
      const policy = readPolicy(next);
      if (policy) return gatekeeper?.heard(connection, policy);
      const given = readRegistration(next);
      registry.register(
        connection,
        gatekeeper?.screen(connection, given, registry.get(given.id)) ?? given,
      );
    };
  }
}
