import { distinctUntilChanged, ReplaySubject, type Observable } from 'rxjs';
import { HandlerTable } from '../actors/handler-table.js';
import type { Handler } from '../actors/handler.js';
import { Inbox } from '../actors/inbox.js';
import { Calls } from '../hub/calls.js';
import { Schedules } from '../hub/schedules.js';
import type { Link } from '../link/link.js';
import { KinoError } from '../message/kino-error.js';
import { Codecs } from '../message/payload.js';
import { INSPECTION, quoted } from '../message/route.js';
import type { KinoStats } from '../observe/events.js';
import { Listeners, Monitor } from '../observe/monitor.js';
import { NodeRecord } from '../rendezvous/node-record.js';
import type { NodeDescription } from '../rendezvous/offer.js';
import { MessageRouter } from '../router/message-router.js';
import { Post } from '../router/post.js';
import { describeError } from '../runtime/log.js';
import { freshId, type Runtime } from '../runtime/runtime.js';
import { waitFor } from '../runtime/wait.js';
import { ClashLog } from './clashes.js';
import { Inspector } from './inspector.js';
import { Membership, type MembershipParts, type Presence } from './membership.js';
import type { Settings } from './options.js';
import { Shutdown } from './shutdown.js';
import { listNodes, statsOf, type NodeInfo } from './stats.js';
import { Subscriptions } from './subscriptions.js';

/** `reconnecting` is about the rendezvous: known routes keep working meanwhile. */
export type KinoStatus = 'connected' | 'reconnecting' | 'disconnected';

export interface NodeExtras {
  readonly listeners?: Listeners;
  /** What its id starts with. Default: its service. */
  readonly name?: string;
  /** In place of a rendezvous, for the nodes of a thread pool. */
  readonly presence?: (parts: MembershipParts) => Presence;
}

/** What a node that relays offers beside its own handlers. */
export interface Relaying {
  /** Counts changes that senders must hear of, even if `nodes` gives the same as before. */
  readonly revision: number;
  nodes(): NodeDescription[];
  handlerOf(channel: string): Handler | undefined;
}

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
  readonly inspector: Inspector;
  readonly schedules: Schedules;
  readonly subscriptions: Subscriptions = new Subscriptions(this);
  readonly listeners: Listeners;
  readonly status: Observable<KinoStatus>;
  /** Called when it starts to drain. */
  readonly onDrain = new Set<() => void>();

  readonly #identity: { id: string; service: string; address: string };
  readonly #router: MessageRouter;
  readonly #handlers: HandlerTable;
  readonly #membership: Presence | undefined;
  readonly #shutdown: Shutdown;
  readonly #clashes: ClashLog;
  readonly #isThread: boolean;
  readonly #status = new ReplaySubject<KinoStatus>(1);
  #relaying: Relaying | undefined;
  #isAnnounced = false;
  #isAnnouncementDue = false;
  #starting: Promise<void> | undefined;

  constructor(
    readonly settings: Settings,
    readonly runtime: Runtime,
    { listeners = new Listeners(), name = settings.service ?? 'client', presence }: NodeExtras = {},
  ) {
    this.listeners = listeners;
    const id = (this.id = freshId(name, runtime));
    const identity = (this.#identity = { id, service: settings.service ?? '', address: '' });
    const monitor = new Monitor(runtime.log, listeners);
    this.status = this.#status.pipe(distinctUntilChanged());
    this.#isThread = presence !== undefined;
    this.#handlers = new HandlerTable(settings.threshold, this.#isThread);
    const router = (this.#router = new MessageRouter({
      runtime,
      monitor,
      identity,
      // A thread sends even to its own handlers through the router of its process.
      self: this.#describe(this.#isThread ? new Map() : this.#handlers.localOffers),
      limits: settings,
      traffic: {
        thresholdOf: (route) => this.#handlers.allowance(route),
        isFull: () => this.inbox.isFull,
        inboxBytes: () => this.inbox.bytes,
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
    this.#clashes = new ClashLog(router.directory, runtime.log);
    router.onChange.add(() => this.#isOpen && this.#clashes.review());
    const codecs = new Codecs(settings.codec);
    this.post = new Post({
      id,
      service: identity.service,
      clock: runtime.clock,
      router,
      codecs,
      monitor,
      limits: settings,
    });
    this.calls = new Calls(this.post, settings.timeoutMs);
    const stats = (): KinoStats => this.stats();
    const tracer = (this.post.tracer = settings.telemetry?.attach({
      id,
      service: settings.service,
      stats,
      on: (event, listener) => listeners.add(event, listener),
    }));
    this.inspector = new Inspector({
      post: this.post,
      service: identity.service,
      tracer,
      stats,
      isDraining: () => this.isDraining,
    });
    this.#handlers.fallback = (channel) =>
      channel === INSPECTION ? this.inspector.handler : this.#relaying?.handlerOf(channel);
    this.inbox = new Inbox(this.post, this.#handlers, settings, this.inspector);
    this.schedules = new Schedules(this.post);

    const parts: MembershipParts = {
      settings,
      runtime,
      monitor,
      router,
      identity,
      record: () => this.#record(),
      statusChanged: (isUp) => this.#status.next(isUp ? 'connected' : 'reconnecting'),
    };
    this.#membership = presence?.(parts) ?? (settings.rendezvous && new Membership(parts));
    this.#shutdown = new Shutdown(this, this.#membership, () => this.#status.next('disconnected'));
    router.directory.isComplete = !this.#membership;
    settings.network?.enlist?.(this);
  }

  get isStarted(): boolean {
    return this.#starting !== undefined;
  }

  get isDraining(): boolean {
    return this.#shutdown.isDraining;
  }

  get isClosing(): boolean {
    return this.#shutdown.isClosing;
  }

  /** This node can send to the handlers at once, and others once it is announced. */
  addHandlers(handlers: readonly Handler[]): void {
    const { rendezvous, service } = this.settings;
    const announced = handlers.find(({ options, kind }) => !options.local && kind !== 'observer');
    if (rendezvous && !service && announced) {
      throw new Error(
        `This node handles ${quoted(announced.route)}, so it needs the option "service": the name ` +
          'that it shares with its replicas.',
      );
    }
    for (const handler of handlers) {
      this.#handlers.add(handler);
      this.#clashes.handlerAdded(handler.route, this.#handlers.rivalsFor(handler.route));
    }
    this.#handlersChanged();
  }

  /** Withdraws the handlers. Resolves when they have finished what they accepted. */
  async removeHandlers(handlers: readonly Handler[]): Promise<void> {
    const { clock } = this.runtime;
    const retirements = handlers.map((handler) => this.#handlers.remove(handler));
    this.#handlersChanged();
    const toSelf = this.#router.peers.of(this.#identity).link;
    const given = toSelf?.outbound.given ?? 0;
    await waitFor(
      clock,
      Infinity,
      () =>
        toSelf?.state === 'closed' ||
        (toSelf?.wire.messagesRead ?? 0) >= Math.min(given, toSelf?.outbound.given ?? 0),
    );
    for (const retire of retirements) retire();
    const removed = new Set(handlers);
    await waitFor(
      clock,
      Infinity,
      () => !this.inbox.jobs().some(({ handler }) => removed.has(handler)),
    );
  }

  relay(relaying: Relaying): void {
    this.#relaying = relaying;
  }

  /** Tells the network what this node offers now, if that has changed. */
  reannounce(): void {
    this.#membership?.announce();
  }

  /** Joins the network. If that cannot work, the node closes, and this rejects with the reason. */
  start(): Promise<void> {
    return (this.#starting ??= this.#start());
  }

  /** Offers the handlers to the network. Resolves once it knows of them, or cannot be told. */
  async announce(): Promise<void> {
    await this.start();
    this.#isAnnounced = true;
    this.#clashes.review();
    this.#membership?.announce();
    await this.#membership?.settled();
  }

  /** Stops taking messages from other nodes, and waits for those that it has accepted. */
  drain(): Promise<void> {
    return this.#shutdown.drain();
  }

  /** Drains, fails the calls that still wait, delivers what it owes, and closes its sockets. */
  close(): Promise<void> {
    return this.#shutdown.close();
  }

  /** Closes at once, with no drain and no flush. */
  halt(error?: KinoError): Promise<void> {
    return this.#shutdown.halt(error);
  }

  nodes(): NodeInfo[] {
    return listNodes([this.#describePublicly(), ...this.#router.directory.others()]);
  }

  stats(): KinoStats {
    return statsOf(this);
  }

  #describe(offers: NodeDescription['offers']): NodeDescription {
    const { id, service } = this.#identity;
    const { maxMessageBytes } = this.settings;
    return { id, service, maxMessageBytes, offers, distance: 0, gateway: this.#identity };
  }

  get #isOpen(): boolean {
    return this.#isAnnounced && !this.isDraining;
  }

  #describePublicly(): NodeDescription {
    const { localOffers, publicOffers } = this.#handlers;
    return this.#describe(this.#isOpen ? (this.#isThread ? localOffers : publicOffers) : new Map());
  }

  #record(): NodeRecord {
    if (!this.#isOpen) return NodeRecord.of(this.#describePublicly());
    return NodeRecord.of(
      this.#describePublicly(),
      this.#handlers.revision + (this.#relaying?.revision ?? 0),
      this.#relaying?.nodes(),
    );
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
      await this.halt(new KinoError('UNAVAILABLE', message));
      throw error;
    }
  }
}
