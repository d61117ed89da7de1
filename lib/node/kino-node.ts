import { distinctUntilChanged, ReplaySubject, type Observable } from 'rxjs';
import { flatten } from '../adapters/classes/flatten.js';
import { revive } from '../adapters/classes/revive.js';
import { Access } from '../core/access/access.js';
import { NAMELESS } from '../core/access/ids.js';
import { Gate } from '../core/actors/gate.js';
import type { Handler } from '../core/actors/handler.js';
import { HandlerTable, type HandlerSource } from '../core/actors/handler-table.js';
import { Inbox } from '../core/actors/inbox.js';
import { Calls } from '../core/calls/calls.js';
import { OneWaySender } from '../core/calls/one-way.js';
import { Schedules } from '../core/calls/schedules.js';
import { KinoError } from '../core/message/kino-error.js';
import { Codecs } from '../core/message/codecs.js';
import { CallMeter } from '../core/monitoring/call-meter.js';
import { containedTracer, sendObserverOf } from '../core/monitoring/contained-tracer.js';
import { DeadLetters } from '../core/monitoring/dead-letters.js';
import type { KinoStats } from '../core/monitoring/events.js';
import { Listeners, Monitor } from '../core/monitoring/monitor.js';
import type { SendObserver, Tracer } from '../core/monitoring/telemetry.js';
import type { Core, NodePlugin } from '../core/plugin.js';
import type { NodeDescription } from '../core/rendezvous/offer.js';
import { Registration } from '../core/rendezvous/registration.js';
import { Encoder } from '../core/router/encoder.js';
import { Publisher } from '../core/router/publisher.js';
import { Router } from '../core/router/router.js';
import { describeError } from '../core/runtime/log.js';
import { freshId, type Runtime } from '../core/runtime/runtime.js';
import { Signals } from '../core/runtime/signals.js';
import { waitFor } from '../core/runtime/wait.js';
import { Announcer } from './announcer.js';
import { BarredHandlerLog } from './barred-handlers.js';
import { ClashLog } from './clashes.js';
import { throughGateways } from './gateway-channel.js';
import { checkHandler } from './handler-checks.js';
import { INSPECTION_OFFERS, Inspector } from './inspector.js';
import { Membership, type MembershipParts, type Presence } from './membership.js';
import { Messenger } from './messenger.js';
import type { Settings } from './options.js';
import { PLUGINS } from './plugins.js';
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

/** What a gateway offers beside its own handlers, and the handlers of the channels to that. */
export interface Relaying extends HandlerSource {
  /** Counts changes that senders must hear of, even if `nodes` gives the same as before. */
  readonly revision: number;
  nodes(): NodeDescription[];
}

let isFirstNode = true;

/** The first node of a process counts from the start of that, since loading its code may take seconds. */
function startTime(): number {
  const time = isFirstNode ? Math.floor(performance.timeOrigin) : Date.now();
  isFirstNode = false;
  return time;
}

/**
 * One member of a network. It builds the parts of the core, plugs the features into their seams, and
 * leads them from start to close. It knows nothing of Nest.
 *
 * It can be used as soon as it is made. `start` joins the network, `announce` lets others send to
 * it, `drain` ends that, and `close` ends its own sending too.
 */
export class KinoNode {
  readonly id: string;
  readonly core: Core;
  readonly listeners: Listeners;
  readonly codecs: Codecs;
  readonly deadLetters: DeadLetters;
  readonly sendObservers: SendObserver[] = [];
  /** The seam for features that have figures of their own for `stats`. */
  readonly statsSources: (() => Partial<KinoStats>)[] = [];
  /** The seam for features with work of their own. Each resolves to what it has left to do now, for tests. */
  readonly workSources: (() => Promise<string[]>)[] = [];
  readonly tracer: Tracer | undefined;
  readonly meter: CallMeter;
  readonly router: Router;
  readonly messenger: Messenger;
  readonly inspector: Inspector;
  readonly subscriptions: Subscriptions;
  readonly status: Observable<KinoStatus>;
  /** Called when it starts to drain. */
  readonly onDrain = new Set<() => void>();
  isClosing = false;

  readonly #identity: { id: string; service: string; address: string };
  readonly #handlers: HandlerTable;
  readonly #presence: Presence | undefined;
  readonly #announcer: Announcer;
  readonly #shutdown: Shutdown;
  readonly #clashes: ClashLog;
  readonly #barred: BarredHandlerLog;
  readonly #isThread: boolean;
  readonly #startedAt = startTime();
  readonly #status = new ReplaySubject<KinoStatus>(1);
  #relaying: Relaying | undefined;
  #isAnnounced = false;
  #starting: Promise<void> | undefined;

  constructor(
    readonly settings: Settings,
    readonly runtime: Runtime,
    { listeners = new Listeners(), name = settings.service ?? NAMELESS, presence }: NodeExtras = {},
  ) {
    const { clock, log } = runtime;
    const { service = '' } = settings;
    const nodeId = (this.id = freshId(name, runtime));
    const identity = (this.#identity = { id: nodeId, service, address: '' });
    const monitor = new Monitor(log, (this.listeners = listeners));
    const codecs = (this.codecs = new Codecs(settings.codec, { flatten, revive }));
    const deadLetters = (this.deadLetters = new DeadLetters(nodeId, log, monitor, codecs));
    const tracer = (this.tracer = this.#attachTelemetry());
    this.#isThread = presence !== undefined;
    const handlers = (this.#handlers = new HandlerTable(settings.threshold, this.#isThread));
    this.status = this.#status.pipe(distinctUntilChanged());

    const { sendObservers } = this;
    const plugins: NodePlugin[] = [];
    const reporting = { monitor, counters: monitor.counters, deadLetters };
    const signals = new Signals();
    const basics = { ...runtime, ...reporting, nodeId, service, codecs, signals, limits: settings };
    const router = (this.router = new Router({
      ...basics,
      identity,
      plugins,
      access: new Access(basics, service, settings.credential),
      // A thread sends even to its own handlers through the router of its process.
      self: this.#describe(this.#isThread ? new Map() : handlers.localOffers),
      indirectTargets: throughGateways,
      unlistedOffers: INSPECTION_OFFERS,
    }));
    const { peers, directory } = router;
    const meter = (this.meter = new CallMeter(clock, tracer));
    const encoder = new Encoder(basics);
    const routing = { ...basics, router, encoder, sendObservers, tracer: meter };
    const sending = { ...routing, plugins, publisher: new Publisher(routing) };
    const calls = new Calls(sending);
    const oneWay = new OneWaySender(sending, calls);
    const observer = (this.inspector = new Inspector(sending, this));
    const inbox = new Inbox({ ...sending, observer }, handlers);
    const schedules = new Schedules(sending);
    const core = (this.core = { ...sending, calls, oneWay, schedules, inbox });
    handlers.sources.push(observer);
    peers.deliverTo(inbox, calls);
    plugins.push(...PLUGINS.map((Plugin) => new Plugin(core)));
    this.messenger = new Messenger(core);
    this.subscriptions = new Subscriptions(core, this);
    this.#clashes = new ClashLog(directory, log);
    this.#barred = new BarredHandlerLog(core);
    router.onChange.add(() => this.#isOpen && this.#reviewOffers());

    const parts = {
      ...core,
      settings,
      identity,
      registration: () => this.#registration(),
      leave: () => void this.close(),
      statusChanged: (isUp: boolean) => this.#status.next(isUp ? 'connected' : 'reconnecting'),
    };
    this.#presence = presence?.(parts) ?? (settings.rendezvous && new Membership(parts));
    this.#announcer = new Announcer(clock, () => {
      const registration = this.#registration();
      this.#presence?.announce(registration);
      return registration;
    });
    this.#shutdown = new Shutdown(core, this, this.#presence, () => {
      this.#announcer.cancel();
      this.#status.next('disconnected');
    });
    directory.isComplete = !this.#presence;
    settings.network?.enlist?.(this);
  }

  get isStarted(): boolean {
    return this.#starting !== undefined;
  }

  get isDraining(): boolean {
    return this.#shutdown.isDraining;
  }

  handlersOf(route: string): readonly Handler[] {
    return this.#handlers.handlersOf(route);
  }

  /** For the `gates` of its handlers. */
  gate(concurrency: number): Gate {
    return new Gate(concurrency, this.core.inbox.scheduler);
  }

  /** This node can send to the handlers at once, and others once it is announced. */
  addHandlers(handlers: readonly Handler[]): void {
    for (const handler of handlers)
      checkHandler(handler, this.handlersOf(handler.route), this.settings, this.#isThread);
    for (const handler of handlers) {
      this.#handlers.add(handler);
      this.#clashes.handlerAdded(handler.route, this.#handlers.rivalsFor(handler.route));
    }
    this.#handlersChanged();
  }

  /** Withdraws the handlers. Resolves when they have finished what they accepted. */
  async removeHandlers(handlers: readonly Handler[]): Promise<void> {
    const until = (condition: () => boolean) => waitFor(this.runtime.clock, Infinity, condition);
    const retirements = handlers.map((handler) => this.#handlers.remove(handler));
    this.#handlersChanged();
    // What this node has already sent to itself is still theirs to handle.
    const toSelf = this.router.peers.of(this.#identity).link;
    if (toSelf) {
      const { given } = toSelf.sender;
      await until(
        () =>
          toSelf.state === 'closed' ||
          toSelf.wire.messagesRead >= Math.min(given, toSelf.sender.given),
      );
    }
    for (const retire of retirements) retire();
    const removed = new Set(handlers);
    await until(() => !this.core.inbox.jobs().some(({ handler }) => removed.has(handler)));
  }

  relay(relaying: Relaying): void {
    this.#relaying = relaying;
    this.#handlers.sources.push(relaying);
  }

  /** Tells the network what this node offers now, if that has changed. */
  reannounce(): void {
    if (this.#presence) this.#announcer.now();
  }

  /** Joins the network. If that cannot work, the node closes, and this rejects with the reason. */
  start(): Promise<void> {
    return (this.#starting ??= this.#start());
  }

  /** Offers the handlers to the network. Resolves once it knows of them, or cannot be told. */
  async announce(): Promise<void> {
    await this.start();
    this.#isAnnounced = true;
    this.#reviewOffers();
    this.reannounce();
    await this.#presence?.settled();
  }

  /** Stops taking messages from other nodes, and waits for those that it has accepted. */
  drain(gracePeriodMs?: number): Promise<void> {
    return this.#shutdown.drain(gracePeriodMs);
  }

  /** Drains, fails the calls that still wait, delivers what it owes, and closes its sockets. */
  close(): Promise<void> {
    this.isClosing = true;
    return this.#shutdown.close();
  }

  /** Closes at once, with no drain and no flush. */
  halt(error?: KinoError): Promise<void> {
    this.isClosing = true;
    return this.#shutdown.halt(error);
  }

  nodes(): NodeInfo[] {
    return listNodes([this.#describePublicly(), ...this.router.directory.others()]);
  }

  stats(): KinoStats {
    return Object.assign(statsOf(this.core), ...this.statsSources.map((source) => source()));
  }

  #attachTelemetry(): Tracer | undefined {
    const tracer = this.settings.telemetry?.attach({
      id: this.id,
      service: this.settings.service,
      stats: () => this.stats(),
      on: (event, listener) => this.listeners.add(event, listener),
      onSend: (listener) => this.sendObservers.push(sendObserverOf(listener, this.runtime.log)),
    });
    return tracer && containedTracer(tracer, this.runtime.log);
  }

  #describe(offers: NodeDescription['offers']): NodeDescription {
    const { id, service } = this.#identity;
    const { maxMessageBytes } = this.settings;
    const startedAt = this.#startedAt;
    return {
      id,
      service,
      maxMessageBytes,
      startedAt,
      key: this.settings.credential?.key,
      offers,
      distance: 0,
      gateway: this.#identity,
    };
  }

  get #isOpen(): boolean {
    return this.#isAnnounced && !this.isDraining;
  }

  #describePublicly(): NodeDescription {
    const { localOffers, publicOffers } = this.#handlers;
    return this.#describe(this.#isOpen ? (this.#isThread ? localOffers : publicOffers) : new Map());
  }

  #registration(): Registration {
    if (!this.#isOpen) return Registration.of(this.#describePublicly());
    return Registration.of(
      this.#describePublicly(),
      this.#handlers.revision + (this.#relaying?.revision ?? 0),
      this.#relaying?.nodes(),
    );
  }

  #reviewOffers(): void {
    this.#clashes.review();
    this.#barred.review(this.#handlers.publicOffers, this.#handlers.revision);
  }

  #handlersChanged(): void {
    this.router.reconsider();
    if (this.#isOpen && this.#presence) this.#announcer.soon();
  }

  async #start(): Promise<void> {
    if (this.isClosing)
      throw new KinoError('CLOSED', 'This node is closed and cannot start again.');
    if (!this.#presence) return this.#status.next('connected');
    try {
      await this.#presence.start();
    } catch (error) {
      const message = `This node could not start: ${describeError(error)}`;
      await this.halt(new KinoError('UNAVAILABLE', message));
      throw error;
    }
  }
}
