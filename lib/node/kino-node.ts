import { distinctUntilChanged, ReplaySubject, type Observable } from 'rxjs';
import { HandlerTable } from '../actors/handler-table.js';
import type { Handler } from '../actors/handler.js';
import { Inbox } from '../actors/inbox.js';
import { Calls } from '../hub/calls.js';
import type { Link } from '../link/link.js';
import { KinoError } from '../message/kino-error.js';
import { Codecs } from '../message/payload.js';
import { quoted, routeName } from '../message/route.js';
import { Listeners, Monitor } from '../observe/monitor.js';
import { NodeRecord, type NodeDescription } from '../rendezvous/node-record.js';
import { MessageRouter } from '../router/message-router.js';
import { Post } from '../router/post.js';
import { describeError } from '../runtime/log.js';
import { freshId, type Runtime } from '../runtime/runtime.js';
import { waitFor } from '../runtime/wait.js';
import { Membership } from './membership.js';
import type { Settings } from './options.js';
import { statsOf, type KinoStats, type NodeInfo } from './stats.js';

/** `reconnecting` is about the rendezvous: known routes keep working meanwhile. */
export type KinoStatus = 'connected' | 'reconnecting' | 'disconnected';

/**
 * One member of a network: a router, its handlers and its calls. It knows nothing of Nest.
 *
 * It can be used as soon as it is made. `start` joins the network, `announce` lets others send to
 * it, `drain` ends that, and `close` ends its own sending too.
 */
export class KinoNode {
  readonly id: string;
  readonly post: Post;
  readonly calls: Calls;
  readonly inbox: Inbox;
  readonly status: Observable<KinoStatus>;

  readonly #identity: { id: string; service: string; address: string };
  readonly #router: MessageRouter;
  readonly #handlers: HandlerTable;
  readonly #membership: Membership | undefined;
  readonly #status = new ReplaySubject<KinoStatus>(1);
  #isAnnounced = false;
  #isAnnouncementDue = false;
  #starting: Promise<void> | undefined;
  #draining: Promise<void> | undefined;
  #closing: Promise<void> | undefined;

  constructor(
    readonly settings: Settings,
    readonly runtime: Runtime,
    readonly listeners = new Listeners(),
  ) {
    const id = (this.id = freshId(settings.service ?? 'client', runtime));
    const identity = (this.#identity = { id, service: settings.service ?? '', address: '' });
    const monitor = new Monitor(runtime.log, listeners);
    this.status = this.#status.pipe(distinctUntilChanged());
    this.#handlers = new HandlerTable(settings.threshold);
    const router = (this.#router = new MessageRouter({
      runtime,
      monitor,
      identity,
      self: this.#describe(this.#handlers.localOffers),
      limits: settings,
      traffic: {
        thresholdOf: (route) => this.#handlers.allowance(route),
        arrived: (link, arrival) => this.inbox.arrived(link, arrival),
        cancelled: (link, message) => this.inbox.cancelled(link, message),
        pulled: (link, message, values, bytes) => this.inbox.pulled(link, message, values, bytes),
        replied: (link, reply) => this.calls.replied(link, reply),
        opened: (link) => this.#opened(link),
        closed: (link, reason) => {
          this.inbox.closed(link, reason);
          this.calls.closed(link, reason);
        },
      },
    }));
    const codecs = new Codecs(settings.codec);
    this.post = new Post({ id, clock: runtime.clock, router, codecs, monitor, limits: settings });
    this.calls = new Calls(this.post, settings.timeoutMs);
    this.inbox = new Inbox(this.post, this.#handlers, settings);

    if (!settings.rendezvous) router.directory.isComplete = true;
    else {
      this.#membership = new Membership({
        settings,
        runtime,
        monitor,
        router,
        identity,
        record: () => NodeRecord.of(this.#describePublicly()),
        statusChanged: (isUp) => this.#status.next(isUp ? 'connected' : 'reconnecting'),
      });
    }
  }

  get isStarted(): boolean {
    return this.#starting !== undefined;
  }

  get isDraining(): boolean {
    return this.#draining !== undefined;
  }

  get isClosing(): boolean {
    return this.#closing !== undefined;
  }

  /** This node can send to the handler at once, and others once it is announced. */
  addHandler(handler: Handler): void {
    if (this.#membership && !this.settings.service && !handler.options.local) {
      throw new Error(
        `This node handles ${quoted(handler.route)}, so it needs the option "service": the name ` +
          'that it shares with its replicas.',
      );
    }
    this.#handlers.add(handler);
    this.#handlersChanged();
  }

  /** Joins the network. If that cannot work, the node closes, and this rejects with the reason. */
  start(): Promise<void> {
    return (this.#starting ??= this.#start());
  }

  /** Offers the handlers to the network. Resolves once it knows of them, or cannot be told. */
  async announce(): Promise<void> {
    await this.start();
    this.#isAnnounced = true;
    this.#membership?.announce();
    await this.#membership?.settled();
  }

  /** Stops taking messages from other nodes, and waits for those that it has accepted. */
  drain(): Promise<void> {
    return (this.#draining ??= Promise.resolve().then(() => this.#drain()));
  }

  /** Drains, fails the calls that still wait, delivers what it owes, and closes its sockets. */
  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  nodes(): NodeInfo[] {
    return [this.#describePublicly(), ...this.#router.directory.others()].map((node) => ({
      id: node.id,
      service: node.service || undefined,
      address: node.address,
      routes: Array.from(node.offers.keys(), routeName),
    }));
  }

  stats(): KinoStats {
    return statsOf(this.inbox, this.calls);
  }

  #describe(offers: NodeDescription['offers']): NodeDescription {
    return { ...this.#identity, maxMessageBytes: this.settings.maxMessageBytes, offers };
  }

  #describePublicly(): NodeDescription {
    const isOpen = this.#isAnnounced && !this.isDraining;
    return this.#describe(isOpen ? this.#handlers.publicOffers : new Map());
  }

  #handlersChanged(): void {
    this.#router.reconsider();
    if (!this.#isAnnounced || this.#isAnnouncementDue) return;
    this.#isAnnouncementDue = true;
    this.runtime.clock.soon(() => {
      this.#isAnnouncementDue = false;
      this.#membership?.announce();
    });
  }

  #opened(link: Link): void {
    this.inbox.opened(link);
    if (this.isDraining && !link.isLocal) link.inbound.sayGoodbye();
  }

  async #start(): Promise<void> {
    if (this.isClosing)
      throw new KinoError('CLOSED', 'This node is closed and cannot start again.');
    if (!this.#membership) return this.#status.next('connected');
    try {
      await this.#membership.start();
    } catch (error) {
      const message = `This node could not start: ${describeError(error)}`;
      await (this.#closing ??= this.#shutDown(new KinoError('UNAVAILABLE', message)));
      throw error;
    }
  }

  async #drain(): Promise<void> {
    const { gracePeriodMs } = this.settings;
    this.#router.chooser.isLeaving = true;
    this.#membership?.announce();
    for (const link of this.#router.peers.links()) {
      if (link.state === 'open' && !link.isLocal) link.inbound.sayGoodbye();
    }
    if (await waitFor(this.runtime.clock, gracePeriodMs, () => this.#isIdle)) return;
    this.inbox.abandon(
      `${this.id} shut down, and this was not done within gracePeriodMs (${gracePeriodMs}).`,
    );
  }

  /** A message from this node to itself is its own work from the moment it is sent. */
  get #isIdle(): boolean {
    const links = this.#router.peers.links();
    return this.inbox.isIdle && links.every((link) => !link.isLocal || link.outbound.load === 0);
  }

  get #owesNothing(): boolean {
    const links = this.#router.peers.links();
    return (
      this.post.searching.bytes === 0 &&
      this.#router.waiting().length === 0 &&
      links.every(({ outbound, wire }) => !outbound.hasBacklog && !wire.owesDelivery)
    );
  }

  async #close(): Promise<void> {
    const closed = new KinoError('CLOSED', `${this.id} has shut down.`);
    await this.drain();
    await waitFor(this.runtime.clock, this.settings.gracePeriodMs, () => {
      // Work that it has given itself since the drain may still be making calls.
      if (!this.#isIdle) return false;
      this.calls.failAll(closed);
      return this.#owesNothing;
    });
    await this.#shutDown(closed);
  }

  async #shutDown(error: KinoError): Promise<void> {
    this.inbox.abandon(error.message);
    this.calls.failAll(error);
    this.post.isClosed = true;
    await this.#router.close(error);
    await this.#membership?.close();
    this.#status.next('disconnected');
  }
}
