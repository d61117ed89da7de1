import type { HandlerOptions } from '../actors/handler.js';
import type { Metadata } from '../message/call-options.js';
import type { Distribution } from '../message/envelope.js';
import { classOfRoute, type MessageClass } from '../message/message-class.js';
import { revive } from '../message/revive.js';
import { routeName, withoutPartition } from '../message/route.js';
import { bindingOf } from '../nest/binding.js';
import { ControllerHandler, NO_HOOKS } from '../nest/controller-handler.js';
import type { KinoContext } from '../nest/kino-context.js';
import { nestRuntime, type KinoOptions } from '../nest/options.js';
import { routeOf } from '../nest/patterns.js';
import { MemoryNetwork } from '../network/memory-network.js';
import { KinoNode } from '../node/kino-node.js';
import { settingsOf } from '../node/options.js';
import type { DeadLetter } from '../observe/events.js';
import { RendezvousServer } from '../rendezvous/rendezvous-server.js';
import { systemClock } from '../runtime/clock.js';
import { waitFor } from '../runtime/wait.js';

/** One message that a member of a `TestNetwork` sent. Replies are not among them. */
export interface SentMessage<T = unknown> {
  readonly route: string;
  /** A copy, as it was sent. A typed message is an instance of its class. */
  readonly message: T;
  readonly kind: 'request' | Distribution;
  readonly service: string | undefined;
  readonly node: string;
  readonly metadata: Metadata | undefined;
}

export interface StubOptions extends HandlerOptions {
  /** The service that it stands for. Default: `stub`. */
  service?: string;
}

const RENDEZVOUS = '127.0.0.1:7400';
/** Nothing here has a real network to wait for. */
const TIMINGS = { routeTimeoutMs: 500, peerTimeoutMs: 200, gracePeriodMs: 1_000 };

/** A network in memory, for apps under test to share. It runs the real protocol, and opens no port. */
export class TestNetwork {
  /** The dead letters of every member, oldest first. */
  readonly deadLetters: DeadLetter[] = [];
  readonly #memory = new MemoryNetwork();
  readonly #rendezvous: RendezvousServer;
  readonly #nodes = new Set<KinoNode>();
  readonly #stubs = new Map<string, KinoNode>();
  readonly #sent: { route: string; sent: SentMessage }[] = [];

  constructor() {
    const runtime = nestRuntime({ isQuiet: true });
    this.#rendezvous = new RendezvousServer(
      { listen: RENDEZVOUS, network: this.#memory },
      runtime,
      { settleMs: 0 },
    );
  }

  /** Options that join this network, for `KinoModule.forRoot`, `KINO_OPTIONS`, a server or a client. */
  options<const Own extends KinoOptions>(own?: Own): KinoOptions & Own {
    const network = {
      attach: async (settings: Parameters<MemoryNetwork['attach']>[0]) => {
        await this.#rendezvous.start();
        return this.#memory.attach({ ...settings, secrets: [] });
      },
      enlist: (node: KinoNode) => this.#enlist(node),
    };
    return {
      ...TIMINGS,
      ...own!,
      rendezvous: RENDEZVOUS,
      listen: undefined,
      advertise: undefined,
      network,
    };
  }

  /** Stands in for a handler of a service that is not there. Resolves to a function that removes it. */
  stub<T extends object>(
    type: MessageClass<T>,
    handler: (message: T, context: KinoContext) => unknown,
    options?: StubOptions,
  ): Promise<() => Promise<void>>;
  stub<T = unknown>(
    pattern: string | number | Record<string, unknown>,
    handler: (data: T, context: KinoContext) => unknown,
    options?: StubOptions,
  ): Promise<() => Promise<void>>;
  async stub(
    what: unknown,
    handle: (data: never, context: KinoContext) => unknown,
    { service = 'stub', ...options }: StubOptions = {},
  ): Promise<() => Promise<void>> {
    const node =
      this.#stubs.get(service) ??
      new KinoNode(settingsOf(this.options({ service })), nestRuntime({ isQuiet: true }));
    this.#stubs.set(service, node);
    const type = typeof what === 'function' ? (what as MessageClass) : undefined;
    const declaration = {
      pattern: routeOf(what),
      isEventHandler: false,
      extras: { ...options, messageClass: type },
    };
    const binding = bindingOf(declaration, node.inbox.scheduler, undefined);
    const pipeline = async (data: unknown, context: KinoContext): Promise<unknown> =>
      handle((type ? revive(type, data) : data) as never, context);
    // No pipe will see the payload, so it needs no preparing for one.
    const handlers = [
      new ControllerHandler({ ...binding, messageClass: undefined, pipeline }, NO_HOOKS),
    ];
    node.addHandlers(handlers);
    await node.announce();
    return async () => {
      await node.removeHandlers(handlers);
      await node.announce();
    };
  }

  /** The messages sent so far, oldest first: all, or those of one message class or pattern. */
  sent<T extends object>(type: MessageClass<T>): SentMessage<T>[];
  sent<T = unknown>(pattern?: unknown): SentMessage<T>[];
  sent(what?: unknown): SentMessage[] {
    const wanted = what === undefined ? undefined : routeOf(what);
    return this.#sent.filter(({ route }) => route === (wanted ?? route)).map(({ sent }) => sent);
  }

  /** Forgets the messages sent and the dead letters. */
  clear(): void {
    this.#sent.length = this.deadLetters.length = 0;
  }

  /** Resolves when every message is finished or has failed. Scheduled ones are not waited for. */
  async idle({ timeoutMs = 4_000 }: { timeoutMs?: number } = {}): Promise<void> {
    // Twice in a row, since a handler's last promise or a listener may yet send.
    let streak = 0;
    const isIdle = (): boolean => (streak = this.#unfinished().length === 0 ? streak + 1 : 0) >= 2;
    if (await waitFor(systemClock, timeoutMs, isIdle)) return;
    throw new Error(
      `The network is not idle after ${timeoutMs} ms: ${this.#unfinished().join('; ')}.`,
    );
  }

  /** Stops all traffic between two services or node ids; or, with one, between it and all other nodes. */
  cut(one: string, other?: string): void {
    for (const [a, b] of this.#pairs(one, other)) this.#memory.cut(a, b);
  }

  heal(one: string, other?: string): void {
    for (const [a, b] of this.#pairs(one, other)) this.#memory.heal(a, b);
  }

  /** Kills a service's nodes, or the node with this id, without a word. Close its app all the same. */
  crash(name: string): void {
    for (const node of this.#named(name)) {
      this.#nodes.delete(node);
      this.#memory.crash(node.id);
      void node.halt();
    }
  }

  /** Closes the stubs, the rendezvous, and the nodes of any apps that are still open. */
  async close(): Promise<void> {
    await Promise.all(Array.from(this.#nodes, (node) => node.close()));
    await this.#rendezvous.close();
  }

  #enlist(node: KinoNode): void {
    const { id, post, settings } = node;
    this.#nodes.add(node);
    node.listeners.add(
      'deadLetter',
      (letter) => this.#nodes.has(node) && this.deadLetters.push(letter),
    );
    post.onSend = ({ route, payload, metadata }, kind) => {
      const sent = {
        route: routeName(route),
        // Read on demand, so that no `@Transform` runs that the app would not have run.
        get message() {
          return post.codecs.decode(payload, route, classOfRoute(route));
        },
        kind,
        service: settings.service,
        node: id,
        metadata: metadata === undefined ? undefined : JSON.parse(metadata),
      };
      this.#sent.push({ route: withoutPartition(route), sent });
    };
  }

  #unfinished(): string[] {
    return [...this.#nodes].flatMap((node) => {
      const { pendingCalls, waiting, channels } = node.stats();
      return [
        ...channels.map(
          ({ route, node: to, messages }) => `${to} has ${messages} unfinished of "${route}"`,
        ),
        ...waiting.map(({ route, messages }) => `${messages} of "${route}" wait at ${node.id}`),
        ...(pendingCalls > 0 ? [`${node.id} waits for ${pendingCalls} calls`] : []),
        ...(node.inbox.isIdle && node.post.searching.bytes === 0 ? [] : [`${node.id} is at work`]),
      ];
    });
  }

  #named(name: string): KinoNode[] {
    const nodes = [...this.#nodes].filter(
      ({ id, settings }) => id === name || settings.service === name,
    );
    if (nodes.length > 0) return nodes;
    throw new Error(
      `No service or node is called "${name}". There are: ${Array.from(this.#nodes, ({ id }) => id).join(', ')}.`,
    );
  }

  #pairs(one: string, other: string | undefined): [string, string][] {
    const others = other === undefined ? [...this.#nodes] : this.#named(other);
    return this.#named(one).flatMap((a) =>
      others.filter((b) => b !== a).map((b): [string, string] => [a.id, b.id]),
    );
  }
}
