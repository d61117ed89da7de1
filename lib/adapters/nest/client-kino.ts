import { inspect } from 'node:util';
import { ClientProxy, type ReadPacket, type WritePacket } from '@nestjs/microservices';
import { from, Observable, throwError, type Observer } from 'rxjs';
import type { Call } from '../../core/calls/call.js';
import { SENT } from '../../core/calls/one-way.js';
import { StreamReader } from '../../core/calls/stream-reader.js';
import { NO_OPTIONS, type Metadata } from '../../core/message/call-options.js';
import { declaredReplies } from '../../core/message/declared-reply.js';
import type {
  DeclaresReply,
  ReplyOf,
  UndeclaredMessage,
} from '../../core/message/declared-reply.js';
import type { Distribution, Message } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { isMessage, routeOfMessage } from '../../core/message/message-class.js';
import { patternRoute } from '../../core/message/pattern-route.js';
import { patternOf, routeName } from '../../core/message/route.js';
import type { KinoEvents, KinoStats } from '../../core/monitoring/events.js';
import { isolatedSubscribers } from '../../core/runtime/async-context.js';
import { flag, label } from '../../core/runtime/checks.js';
import { describeError } from '../../core/runtime/log.js';
import type { KinoNode, KinoStatus } from '../../node/kino-node.js';
import { checkCallOptions } from '../../node/message-options.js';
import { mergeCallOptions } from '../../node/message-options.js';
import { type CallOptions } from '../../node/message-options.js';
import type { Compose } from '../../node/messenger.js';
import type { Expectation } from '../../node/messenger.js';
import type { Expected } from '../../node/messenger.js';
import type { OneWayOptions } from '../../node/messenger.js';
import type { RequestOptions } from '../../node/messenger.js';
import type { NodeInfo } from '../../node/stats.js';
import { waitForRoutes } from '../../node/wait-for-routes.js';
import { AppNode } from './app-node.js';
import { MayGoUnawaited } from './behind-proxies.js';
import { InvalidMessageException } from './nest-internals.js';
import { NodeOwner } from './node-owner.js';
import type { ClientKinoOptions } from './options.js';
import { routeOf } from './patterns.js';
import { ReplyPackets, type PacketListener } from './reply-packets.js';
import type { KinoHandle } from './server-kino.js';

/** A packet of Nest's, which for a typed message also knows its route and its call options. */
interface Packet extends ReadPacket {
  id?: string;
  metadata?: Metadata;
  typed?: { readonly route: string; readonly options: CallOptions };
}

const STANDALONE = { checks: { to: label, receipt: flag }, reopens: true };

/** A Nest `ClientProxy` that reaches every service of a network. */
export class ClientKino extends ClientProxy<KinoEvents> {
  // A view made by `with` inherits from its client, so that it keeps a subclass's overrides. These are
  // ordinary properties because JavaScript's private fields are not inherited.
  private readonly owner: NodeOwner;
  private readonly callOptions: CallOptions;
  /** This client or view itself, even where `this` is a proxy that instruments it. */
  private readonly unproxied: object = this;

  /** A client with a node of its own. With `KinoModule`, inject `ClientKino` instead. */
  constructor(options?: ClientKinoOptions);
  /** @internal */
  constructor(app: AppNode);
  constructor(given: ClientKinoOptions | AppNode = {}) {
    super();
    this.owner = given instanceof AppNode ? given : new NodeOwner(given, STANDALONE);
    this.owner.status.subscribe(this._status$);
    const { to, receipt } = this.owner.options;
    this.callOptions = (to ?? receipt) ? checkCallOptions({ to, receipt }) : NO_OPTIONS;
  }

  /** @internal */
  static internalsOf(client: ClientKino): { node: KinoNode; callOptions: CallOptions } {
    return { node: client.activeNode(), callOptions: client.callOptions };
  }

  /** @internal The message that `client.with(options).emit(pattern, data)` would send, past its hook and serializer. */
  static messageOf(
    client: ClientKino,
    pattern: unknown,
    data: unknown,
    options: CallOptions,
  ): Message {
    return client.messageFor(
      client.packetOf(pattern, data),
      mergeCallOptions(client.callOptions, options),
    );
  }

  /** Narrowed here: as a type argument of `ClientProxy` it would not fit `customClass`. */
  override get status(): Observable<KinoStatus> {
    return isolatedSubscribers(super.status as Observable<KinoStatus>, (error) =>
      this.owner.node.runtime.log.contained('A subscriber of status', error),
    );
  }

  /** The id of this client's node, which is new at each start. */
  get nodeId(): string {
    return this.owner.node.id;
  }

  /** Joins the network. It resolves even while the rendezvous is down; calls need not wait for it. */
  async connect(): Promise<void> {
    const node = this.activeNode();
    await node.start();
    if (node.isClosing) throw new KinoError('CLOSED', 'Connection closed', { node: node.id });
  }

  /** Fails the calls that wait, delivers what is owed, and disconnects. `KinoModule` closes its own. */
  async close(): Promise<void> {
    if (!(this.owner instanceof AppNode)) await this.owner.close();
  }

  /** A view of this client whose calls use `options`. */
  with(options: CallOptions): this {
    const callOptions = mergeCallOptions(this.callOptions, checkCallOptions(options));
    // A view of a proxy would inherit methods that are bound to the client, and lose its options.
    const view: this = Object.create(this.unproxied, { callOptions: { value: callOptions } });
    return Object.defineProperty(view, 'unproxied', { value: view });
  }

  /** Gives the reply that the message's class declares. Each subscription sends again. */
  override send<Reply>(message: DeclaresReply<Reply>, options?: CallOptions): Observable<Reply>;
  override send<M extends DeclaresReply>(message: M, options?: CallOptions): Observable<ReplyOf<M>>;
  /** The type argument or the options do not fit this message, so its result cannot be used. */
  override send<_Wrong>(message: DeclaresReply, options: unknown): unknown;
  /** To one handler. Each subscription sends again, and unsubscribing cancels. */
  override send<Result = unknown, Input = unknown>(
    pattern: unknown,
    data: Input,
  ): Observable<Result>;
  override send<Result = unknown>(
    message: UndeclaredMessage,
    options?: CallOptions,
  ): Observable<Result>;
  override send<Result>(pattern: unknown, data?: unknown): Observable<Result> {
    return new Observable((observer) =>
      this.publish(this.packetOf(pattern, data), this.contained(observer)),
    );
  }

  /** As `send`, but the handler produces its values only as fast as they are taken. */
  stream<Value>(message: DeclaresReply<Value>, options?: CallOptions): AsyncIterableIterator<Value>;
  stream<M extends DeclaresReply>(
    message: M,
    options?: CallOptions,
  ): AsyncIterableIterator<ReplyOf<M>>;
  /** The type argument or the options do not fit this message, so its result cannot be used. */
  stream<_Wrong>(message: DeclaresReply, options: unknown): unknown;
  /** As `send`, but the handler produces its values only as fast as they are taken. */
  stream<Value = unknown>(pattern: unknown, data: unknown): AsyncIterableIterator<Value>;
  stream<Value = unknown>(
    message: UndeclaredMessage,
    options?: CallOptions,
  ): AsyncIterableIterator<Value>;
  stream<Value>(pattern: unknown, data?: unknown): AsyncIterableIterator<Value> {
    return new StreamReader((sink) => {
      let onTaken: (() => void) | undefined;
      const deliver = this.contained<Value>({
        ...sink,
        next: (value) => sink.next(value, onTaken),
      });
      return this.call(this.packetOf(pattern, data), (packet, taken) => {
        onTaken = taken;
        deliver(packet);
      });
    });
  }

  /**
   * To one replica of each service that listens. It is sent without a subscriber, and completes
   * when its copies have left: await that to go at the listeners' pace. With `to` or `node` it
   * completes when that target has its copy, and with `receipt` when every listener has finished.
   */
  override emit<Result = void, Input = unknown>(pattern: unknown, data: Input): Observable<Result>;
  override emit<Result = void>(message: object, options?: CallOptions): Observable<Result>;
  override emit<Result>(pattern: unknown, data?: unknown): Observable<Result> {
    return this.hot(pattern, data, () => this.dispatchEvent(this.packetOf(pattern, data)));
  }

  /** As `emit`, but to every handler on every node. */
  broadcast(pattern: unknown, data: unknown): Observable<void>;
  broadcast(message: object, options?: CallOptions): Observable<void>;
  broadcast(pattern: unknown, data?: unknown): Observable<void> {
    return this.hot(pattern, data, () =>
      this.sendPacket(this.packetOf(pattern, data), 'broadcast'),
    );
  }

  /**
   * Resolves to the reply that the message's class declares with `Expects` or `Returns`. Rejects with
   * a `KinoError`.
   */
  request<Reply>(
    message: DeclaresReply<Reply>,
    options?: CallOptions & { expect?: never },
  ): Promise<Reply>;
  /** For a union of messages that declare different replies. */
  request<M extends DeclaresReply>(
    message: M,
    options?: CallOptions & { expect?: never },
  ): Promise<ReplyOf<M>>;
  /** Waits for only some of the messages that the class `Expects`. */
  request<
    M extends DeclaresReply<object, 'flow'>,
    const E extends Expectation<ReplyOf<M> & object>,
  >(message: M, options: RequestOptions<E> & { expect: E }): Promise<Expected<E>>;
  /**
   * Starts a flow, and resolves to the first message of an expected class that any step produces.
   * Rejects with a `KinoError`.
   */
  request<const E extends Expectation>(
    message: UndeclaredMessage,
    options: RequestOptions<E> & { expect: E },
  ): Promise<Expected<E>>;
  /** Resolves to what the handler returns. Rejects with a `KinoError`. */
  request<Result = unknown>(message: UndeclaredMessage, options?: CallOptions): Promise<Result>;
  request(message: object, given?: RequestOptions): Promise<unknown> {
    return this.activeNode().messenger.request(message, given, this.composer());
  }

  /** To one handler. Resolves when the message has left, or with `receipt` when it is finished. */
  @MayGoUnawaited
  sendOneWay(message: object, given?: OneWayOptions): Promise<void> {
    return this.activeNode().messenger.send(message, 'unicast', given, this.composer());
  }

  /** Resolves when each pattern or message class has a handler. Rejects after `timeoutMs`. */
  async waitForRoutes(routes: readonly unknown[], options?: CallOptions): Promise<void> {
    const node = this.activeNode();
    const names = [routes].flat().map(routeOf);
    const merged = mergeCallOptions(this.callOptions, checkCallOptions(options));
    await waitForRoutes(node, names, { timeoutMs: node.settings.timeoutMs, ...merged });
  }

  /** The network as this node knows it now, itself first. */
  nodes(): NodeInfo[] {
    return (this.owner.isClosed ? this.owner.node : this.activeNode()).nodes();
  }

  /** The depth of every queue of this client's node, and its counters. */
  stats(): KinoStats {
    return this.owner.node.stats();
  }

  /** Stops this node taking messages from others, and resolves when those accepted are finished. */
  async drain(): Promise<void> {
    await this.owner.started?.drain();
  }

  /** Listens to this client's node. Returns a function that stops listening. */
  override on<Name extends keyof KinoEvents, Listener extends KinoEvents[Name] = KinoEvents[Name]>(
    event: Name,
    listener: Listener,
  ): () => void {
    return this.owner.listeners.add(event, listener);
  }

  unwrap<T = KinoHandle>(): T {
    if (this.owner.started) return this.owner.started as T;
    throw new Error('Not initialized. Please call the "connect" method first.');
  }

  protected publish(packet: ReadPacket, callback: (packet: WritePacket) => void): () => void {
    return this.call(packet, (reply, onTaken) => {
      callback(reply);
      onTaken?.();
    });
  }

  @MayGoUnawaited
  protected dispatchEvent<T>(packet: ReadPacket): Promise<T> {
    return this.sendPacket(packet, 'emit') as Promise<T>;
  }

  protected override normalizePattern(pattern: unknown): string {
    return patternRoute(pattern);
  }

  private activeNode(): KinoNode {
    const { active } = this.owner;
    return active && !active.isClosing ? active : this.owner.activate();
  }

  /** As `createObserver`. What a subclass's `serializeResponse` or `serializeError` throws fails the call. */
  private contained<T>(observer: Observer<T>): (packet: WritePacket) => void {
    const deliver = this.createObserver(observer);
    return (packet) => {
      try {
        deliver(packet);
      } catch (error) {
        observer.error(error);
      }
    };
  }

  /** Typed messages pass this client's dispatch hook, and get its options. */
  private composer(): Compose {
    return (message, options) => this.messageFor(this.typedPacket(message, options));
  }

  private call(packet: Packet, listener: PacketListener): () => void {
    const { serializer, deserializer } = this.owner.options;
    if (!packet.typed && (serializer || deserializer)) this.assignPacketId(packet);
    const { calls } = this.activeNode().core;
    const observer = new ReplyPackets(listener, packet.typed ? undefined : deserializer, packet.id);
    const wanted = (packet.typed && declaredReplies(packet.data)) ?? 'stream';
    const call = calls.start(this.messageFor(packet), wanted, observer);
    return cancellerOf(call);
  }

  /** Sends at once. There may be no subscriber to see an error, so that is a dead letter as well. */
  private hot<T>(pattern: unknown, data: unknown, send: () => Promise<T>): Observable<T> {
    try {
      const sending = send();
      return sending === SENT ? (COMPLETED as Observable<T>) : from(sending);
    } catch (cause) {
      const { nodeId: node, oneWay } = this.activeNode().core;
      const isTyped = isMessage(pattern);
      const route = isTyped
        ? routeOfMessage(pattern)
        : typeof pattern === 'string'
          ? pattern
          : inspect(pattern);
      const error = new KinoError('BAD_MESSAGE', describeError(cause), {
        route: routeName(route),
        node,
        cause,
      });
      oneWay.refuse({ route, value: isTyped ? pattern : data, options: this.callOptions }, error);
      return throwError(() => cause);
    }
  }

  @MayGoUnawaited
  private sendPacket(packet: Packet, distribution: Distribution): Promise<void> {
    return this.activeNode().core.oneWay.send(this.messageFor(packet), distribution);
  }

  private packetOf(pattern: unknown, data: unknown): Packet {
    if (typeof pattern === 'object' && isMessage(pattern))
      return this.typedPacket(pattern, checkCallOptions(data as CallOptions));
    if (pattern === undefined || pattern === null || data === undefined || data === null) {
      throw new InvalidMessageException();
    }
    return this.hooked(pattern, data);
  }

  private typedPacket(message: object, options: CallOptions): Packet {
    const route = routeOfMessage(message);
    const packet = this.hooked(patternOf(route), message);
    packet.typed = { route, options };
    return packet;
  }

  /** Before Nest 12.3 there is no dispatch hook, and so no `createPacket`. */
  private hooked(pattern: unknown, data: unknown): Packet {
    return this.createPacket ? this.createPacket(pattern, data) : { pattern, data };
  }

  private messageFor(packet: Packet, given = this.callOptions): Message {
    const { typed, data } = packet;
    let options = typed ? mergeCallOptions(given, typed.options) : given;
    // Nest's dispatch hook has no other source of metadata than an async context.
    if (options.parent) delete packet.metadata;
    const { metadata } = packet;
    if (metadata) options = mergeCallOptions(checkCallOptions({ metadata }), options);
    if (typed) return { route: typed.route, value: data, options };

    const route = this.routeOf(packet.pattern);
    const { serializer } = this.owner.options;
    if (!serializer) return { route, value: data, options };
    return { route, value: serializer.serialize(packet), options, isPacket: true };
  }

  private routeOf(pattern: unknown): string {
    return typeof pattern === 'string' ? pattern : this.normalizePattern(pattern);
  }
}

/**
 * RxJS keeps this function in an array, which V8 makes in its old space once a burst of calls has
 * misled it. Such an array keeps its contents alive long after the call, so they must not lead to it.
 */
function cancellerOf(call: Call | undefined): () => void {
  return () => {
    call?.cancel();
    call = undefined;
  };
}

const COMPLETED = new Observable<void>((subscriber) => {
  subscriber.next();
  subscriber.complete();
});
