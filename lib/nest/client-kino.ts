import { inspect } from 'node:util';
import { ClientProxy, type ReadPacket, type WritePacket } from '@nestjs/microservices';
import { from, Observable, throwError } from 'rxjs';
import { checkRequestOptions, rejecting } from '../hub/sending.js';
import { request } from '../hub/sending.js';
import { refuseOneWay, SENT, sendOneWay } from '../hub/one-way.js';
import type { Expectation, Expected, OneWayOptions, RequestOptions } from '../hub/sending.js';
import { StreamReader } from '../hub/stream-reader.js';
import { checkCallOptions, mergeCallOptions, NO_OPTIONS } from '../message/call-options.js';
import type { CallOptions, Metadata } from '../message/call-options.js';
import type { Distribution } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { isMessage, routeOfMessage } from '../message/message-class.js';
import { patternOf, routeName } from '../message/route.js';
import type { KinoNode, KinoStatus } from '../node/kino-node.js';
import type { NodeInfo } from '../node/stats.js';
import { waitForRoutes } from '../node/wait-for-routes.js';
import type { KinoEvents, KinoStats } from '../observe/events.js';
import type { Draft } from '../router/post.js';
import { isolatedSubscribers } from '../runtime/async-context.js';
import { describeError } from '../runtime/log.js';
import { AppNode } from './app-node.js';
import { MayGoUnawaited } from './behind-proxies.js';
import { ownSource, sharedSource, type ClientSource } from './client-source.js';
import { InvalidMessageException } from './nest-internals.js';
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

/** A Nest `ClientProxy` that reaches every service of a network. */
export class ClientKino extends ClientProxy<KinoEvents> {
  // A view made by `with` inherits from its client, so that it keeps a subclass's overrides. These are
  // ordinary properties because JavaScript's private fields are not inherited.
  private readonly source: ClientSource;
  private readonly callOptions: CallOptions;
  /** This client or view itself, even where `this` is a proxy that instruments it. */
  private readonly unproxied: object = this;

  /** A client with a node of its own. With `KinoModule`, inject `ClientKino` instead. */
  constructor(options?: ClientKinoOptions);
  /** @internal */
  constructor(app: AppNode);
  constructor(given: ClientKinoOptions | AppNode = {}) {
    super();
    this.source =
      given instanceof AppNode
        ? sharedSource(given, this._status$)
        : ownSource(given, this._status$);
    const { to, receipt } = this.source.options;
    this.callOptions = (to ?? receipt) ? checkCallOptions({ to, receipt }) : NO_OPTIONS;
  }

  /** @internal */
  static internalsOf(client: ClientKino): { node: KinoNode; callOptions: CallOptions } {
    return { node: client.source.node(), callOptions: client.callOptions };
  }

  /** Narrowed here: as a type argument of `ClientProxy` it would not fit `customClass`. */
  override get status(): Observable<KinoStatus> {
    return isolatedSubscribers(super.status as Observable<KinoStatus>);
  }

  /** The id of this client's node, which is new at each start. */
  get nodeId(): string {
    return this.source.node().id;
  }

  /** Joins the network. It resolves even while the rendezvous is down; calls need not wait for it. */
  async connect(): Promise<void> {
    const node = this.source.node();
    await node.start();
    if (node.isClosing) throw new KinoError('CLOSED', 'Connection closed', { node: node.id });
  }

  /** Fails the calls that wait, delivers what is owed, and disconnects. `KinoModule` closes its own. */
  close(): Promise<void> {
    return this.source.close();
  }

  /** A view of this client whose calls use `options`. */
  with(options: CallOptions): this {
    const callOptions = mergeCallOptions(this.callOptions, checkCallOptions(options));
    // A view of a proxy would inherit methods that are bound to the client, and lose its options.
    const view: this = Object.create(this.unproxied, { callOptions: { value: callOptions } });
    return Object.defineProperty(view, 'unproxied', { value: view });
  }

  /** To one handler. Each subscription sends again, and unsubscribing cancels. */
  override send<Result = unknown, Input = unknown>(
    pattern: unknown,
    data: Input,
  ): Observable<Result>;
  override send<Result = unknown>(message: object, options?: CallOptions): Observable<Result>;
  override send<Result>(pattern: unknown, data?: unknown): Observable<Result> {
    return new Observable((observer) =>
      this.publish(this.packetOf(pattern, data), this.createObserver(observer)),
    );
  }

  /** As `send`, but the handler produces its values only as fast as they are taken. */
  stream<Value = unknown>(pattern: unknown, data: unknown): AsyncIterableIterator<Value>;
  stream<Value = unknown>(message: object, options?: CallOptions): AsyncIterableIterator<Value>;
  stream<Value>(pattern: unknown, data?: unknown): AsyncIterableIterator<Value> {
    return new StreamReader((sink) => {
      let onTaken: (() => void) | undefined;
      const deliver = this.createObserver<Value>({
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
    return this.hot(pattern, data, () => this.mail(this.packetOf(pattern, data), 'broadcast'));
  }

  /**
   * Starts a flow, and resolves to the first message of an expected class that any step produces.
   * Rejects with a `KinoError`.
   */
  request<const E extends Expectation>(
    message: object,
    options: RequestOptions<E> & { expect: E },
  ): Promise<Expected<E>>;
  /** Resolves to what the handler returns. Rejects with a `KinoError`. */
  request<Result = unknown>(message: object, options?: CallOptions): Promise<Result>;
  async request(message: object, given?: RequestOptions): Promise<unknown> {
    const [wish, options] = checkRequestOptions(given);
    const draft = this.draftOf(this.typedPacket(message, options));
    return await request(this.source.node().calls, draft, wish);
  }

  /** To one handler. Resolves when the message has left, or with `receipt` when it is finished. */
  @MayGoUnawaited
  sendOneWay(message: object, given?: OneWayOptions): Promise<void> {
    return rejecting(() =>
      this.mail(this.typedPacket(message, checkCallOptions(given)), 'unicast'),
    );
  }

  /** Resolves when each pattern or message class has a handler. Rejects after `timeoutMs`. */
  async waitForRoutes(routes: readonly unknown[], options?: CallOptions): Promise<void> {
    const { post, settings } = this.source.node();
    const names = [routes].flat().map(routeOf);
    const merged = mergeCallOptions(this.callOptions, checkCallOptions(options));
    await waitForRoutes(post, names, { timeoutMs: settings.timeoutMs, ...merged });
  }

  /** The network as this node knows it now, itself first. */
  nodes(): NodeInfo[] {
    return this.source.node().nodes();
  }

  /** The depth of every queue of this client's node, and its counters. */
  stats(): KinoStats {
    return this.source.node().stats();
  }

  /** Stops this node taking messages from others, and resolves when those accepted are finished. */
  async drain(): Promise<void> {
    await this.source.started?.drain();
  }

  /** Listens to this client's node. Returns a function that stops listening. */
  override on<Name extends keyof KinoEvents, Listener extends KinoEvents[Name] = KinoEvents[Name]>(
    event: Name,
    listener: Listener,
  ): () => void {
    return this.source.listeners.add(event, listener);
  }

  unwrap<T = KinoHandle>(): T {
    if (this.source.started) return this.source.started as T;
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
    return this.mail(packet, 'emit') as Promise<T>;
  }

  private call(packet: Packet, listener: PacketListener): () => void {
    const { serializer, deserializer } = this.source.options;
    if (!packet.typed && (serializer || deserializer)) this.assignPacketId(packet);
    const { calls } = this.source.node();
    const observer = new ReplyPackets(listener, packet.typed ? undefined : deserializer, packet.id);
    const call = calls.start(this.draftOf(packet), 'stream', observer);
    return () => call.cancel();
  }

  /** Nobody need subscribe, so a mistake is a dead letter as well as the Observable's error. */
  private hot<T>(pattern: unknown, data: unknown, send: () => Promise<T>): Observable<T> {
    try {
      const sending = send();
      return sending === SENT ? (COMPLETED as Observable<T>) : from(sending);
    } catch (cause) {
      const { id: node, post } = this.source.node();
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
      refuseOneWay(
        post,
        { route, value: isTyped ? pattern : data, options: this.callOptions },
        error,
      );
      return throwError(() => cause);
    }
  }

  @MayGoUnawaited
  private mail(packet: Packet, distribution: Distribution): Promise<void> {
    return sendOneWay(this.source.node().calls, this.draftOf(packet), distribution);
  }

  private packetOf(pattern: unknown, data: unknown): Packet {
    if (isMessage(pattern)) return this.typedPacket(pattern, checkCallOptions(data as CallOptions));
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

  private draftOf(packet: Packet): Draft {
    const { typed, metadata, data } = packet;
    let options = this.callOptions;
    if (metadata) options = mergeCallOptions(checkCallOptions({ metadata }), options);
    if (typed)
      return { route: typed.route, value: data, options: mergeCallOptions(options, typed.options) };

    const route = this.routeOf(packet.pattern);
    const { serializer } = this.source.options;
    if (!serializer) return { route, value: data, options };
    return { route, value: serializer.serialize(packet), options, isPacket: true };
  }

  private routeOf(pattern: unknown): string {
    const route: unknown =
      typeof pattern === 'string' ? pattern : this.normalizePattern(pattern as string);
    if (typeof route === 'string') return route;
    throw new TypeError(
      'A pattern is a string, a number or a plain object. To send a typed message, pass an ' +
        'instance of its class, such as create(Class, fields).',
    );
  }
}

const COMPLETED = new Observable<void>((subscriber) => {
  subscriber.next();
  subscriber.complete();
});
