import { Server, type CustomTransportStrategy, type MessageHandler } from '@nestjs/microservices';
import type { Observable } from 'rxjs';
import { Gate } from '../../core/actors/gate.js';
import type { Handler } from '../../core/actors/handler.js';
import { patternRoute } from '../../core/message/pattern-route.js';
import { quoted } from '../../core/message/route.js';
import type { KinoEvents, KinoStats } from '../../core/monitoring/events.js';
import { isolatedSubscribers } from '../../core/runtime/async-context.js';
import type { KinoNode, KinoStatus } from '../../node/kino-node.js';
import type { ActorOptions } from './actor.js';
import { AppNode } from './app-node.js';
import { boundToItself } from './behind-proxies.js';
import { bindingOf } from './binding.js';
import {
  ControllerHandler,
  type HandlerHooks,
  type ProcessingHooks,
} from './controller-handler.js';
import { NodeOwner } from './node-owner.js';
import { KINO_TRANSPORT, type KinoOptions } from './options.js';
import { watchFilters } from './past-filters.js';

/** What `unwrap()` gives: the app's node. Its sockets stay private, as using them would break it. */
export type KinoHandle = Pick<KinoNode, 'id' | 'nodes' | 'stats' | 'drain'>;

/** The transport strategy: it runs an app's controllers on the messages that reach its node. */
export class ServerKino extends Server<KinoEvents, KinoStatus> implements CustomTransportStrategy {
  override transportId: symbol = KINO_TRANSPORT;
  readonly #node: KinoNode;
  /** Set when `KinoModule` owns the node, and so decides when it is announced and closed. */
  readonly #app: AppNode | undefined;
  readonly #hooks: HandlerHooks;
  /** The extras of the handlers that have been added, by pattern. */
  readonly #declarations = new Map<string, object[]>();
  readonly #mailboxes = new Map<ActorOptions | undefined, Gate>();

  /** A server with a node of its own. With `KinoModule`, inject `ServerKino` instead. */
  constructor(options?: KinoOptions);
  /** @internal */
  constructor(app: AppNode);
  constructor(source: KinoOptions | AppNode = {}) {
    super();
    watchFilters();
    this.#app = source instanceof AppNode ? source : undefined;
    const { node, options } = this.#app ?? new NodeOwner(source as KinoOptions);
    this.#node = node;
    this.#node.status.subscribe(this._status$);
    this.#hooks = {
      serializer: options.serializer,
      deserializer: options.deserializer,
      server: this as unknown as ProcessingHooks,
      hasOutgoing: node.settings.context?.outgoing !== undefined,
    };
    boundToItself(this);
  }

  /** @internal */
  static isNetworked(server: ServerKino): boolean {
    // `server` may be a proxy, through which a private field cannot be read.
    return server.hasRendezvous;
  }

  private get hasRendezvous(): boolean {
    return this.#node.settings.rendezvous !== undefined;
  }

  override get status(): Observable<KinoStatus> {
    return isolatedSubscribers(super.status, (error) =>
      this.#node.runtime.log.contained('A subscriber of status', error),
    );
  }

  /** The id of this app's node, which is new at each start. */
  get nodeId(): string {
    return this.#node.id;
  }

  /** Each handler is kept apart, not chained as Nest would, so that each has its own options. */
  override addHandler(
    pattern: unknown,
    pipeline: MessageHandler,
    isEventHandler = false,
    extras: Record<string, unknown> = {},
  ): void {
    const name = this.normalizePattern(pattern);
    const { scheduler } = this.#node.core.inbox;
    const mailbox = extras.mailbox as ActorOptions | undefined;
    if (mailbox && !this.#mailboxes.has(mailbox))
      this.#mailboxes.set(mailbox, new Gate(mailbox.concurrency, scheduler));
    const binding = bindingOf(
      { pattern: name, isEventHandler, extras, method: this.#methodOf(name, extras) },
      scheduler,
      this.#mailboxes.get(mailbox),
    );
    if (binding.options.local && !this.#app) {
      throw new Error(
        `The handler of ${quoted(binding.route)} is local, which needs KinoModule: only its client shares ` +
          "the server's node. Import KinoModule.forRoot(...), and use the ServerKino that it provides.",
      );
    }
    const filters = this.#app?.lateFilters?.bind(undefined, extras);
    this.#node.addHandlers([
      new ControllerHandler({ ...binding, ...this.#hooks, pipeline, filters }),
    ]);
    this.messageHandlers.set(name, Object.assign(pipeline, { isEventHandler, extras }));
    if (this.#app) this.#app.isServerAttached = true;
  }

  listen(callback: (error?: unknown) => void): void {
    const listening = this.#app?.serverListens() ?? this.#node.announce();
    listening.then(() => callback(), callback);
  }

  /** Stops taking messages from other nodes, and resolves when those accepted are finished. */
  drain(): Promise<void> {
    return this.#node.drain();
  }

  /** With `KinoModule` this only drains: the app's own calls work until `onApplicationShutdown`. */
  close(): Promise<void> {
    return this.#app ? this.#node.drain() : this.#node.close();
  }

  /** Listens to this app's node. Returns a function that stops listening. */
  on<Name extends keyof KinoEvents, Listener extends KinoEvents[Name] = KinoEvents[Name]>(
    event: Name,
    listener: Listener,
  ): () => void {
    return this.#node.listeners.add(event, listener);
  }

  /** The depth of every queue of this app's node, and its counters. */
  stats(): KinoStats {
    return this.#node.stats();
  }

  unwrap<T = KinoHandle>(): T {
    if (this.#node.isStarted) return this.#node as T;
    throw new Error(
      'Not initialized. Please call the "listen"/"startAllMicroservices" method before accessing the server.',
    );
  }

  protected override normalizePattern(pattern: unknown): string {
    return patternRoute(pattern);
  }

  /**
   * Nest tells a server nothing of a handler's class. `KinoModule` finds it by the extras, which a
   * subclass shares with its parent. Without that module, each handler counts as a class of its own.
   */
  #methodOf(pattern: string, extras: Record<string, unknown>): Handler['method'] {
    const earlier = this.#declarations.get(pattern) ?? [];
    this.#declarations.set(pattern, [...earlier, extras]);
    const found = this.#app?.methodsOf?.(extras)[earlier.filter((each) => each === extras).length];
    return (
      found ?? { type: {}, name: String(extras.declaredBy ?? `handler ${earlier.length + 1}`) }
    );
  }
}
