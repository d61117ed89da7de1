import type { INestMicroservice } from '@nestjs/common';
import type { MessageClass } from '../../core/message/message-class.js';
import type { DeadLetter } from '../../core/monitoring/events.js';
import { RENDEZVOUS as RENDEZVOUS_NAME } from '../../core/network/credential.js';
import { MemoryNetwork } from '../../core/network/memory-network.js';
import type { HostSettings } from '../../core/network/network.js';
import { SECURITY_CHECKS } from '../../core/network/security.js';
import { RendezvousServer } from '../../core/rendezvous/rendezvous-server.js';
import { systemClock } from '../../core/runtime/clock.js';
import { options as checkOptions, text } from '../../core/runtime/checks.js';
import { waitFor } from '../../core/runtime/wait.js';
import type { KinoNode } from '../../node/kino-node.js';
import { AppNode } from '../nest/app-node.js';
import { ClientKino } from '../nest/client-kino.js';
import type { KinoContext } from '../nest/kino-context.js';
import { KINO_OPTIONS } from '../nest/kino-module.js';
import { nestRuntime, type ClientKinoOptions, type KinoOptions } from '../nest/options.js';
import { routeOf } from '../nest/patterns.js';
import { ServerKino } from '../nest/server-kino.js';
import { Cuts, isCalled } from './cuts.js';
import { SentRecord, type SentMessage } from './sent-record.js';
import { Stubs, type StubFunction, type StubOptions } from './stubs.js';
import { TEST_CLIENT, TestAccess } from './test-access.js';

/** What `Test.createTestingModule` returns. Spelled out, so that `@nestjs/testing` is no dependency. */
export interface AppBuilder {
  overrideProvider(token: unknown): {
    useFactory(provider: { inject: never[]; factory: (options: KinoOptions) => unknown }): unknown;
  };
  compile(): Promise<{
    get(token: typeof ServerKino): ServerKino;
    createNestMicroservice(options: object): INestMicroservice;
  }>;
}

export interface StartOptions extends KinoOptions {
  /** Does what `main.ts` does before the app listens, such as adding global pipes and filters. */
  configure?: (app: INestMicroservice) => unknown;
}

export interface TestNetworkOptions {
  /** The path of an access file. Its rights are enforced whatever its mode, and no credential is needed. */
  access?: string;
}

const RENDEZVOUS = '127.0.0.1:7400';
const IDLE_POLL_MS = 5;
/** Timings for tests. They are short, since there is no real network to wait for. */
const TIMINGS = {
  routeTimeoutMs: 500,
  peerTimeoutMs: 200,
  gracePeriodMs: 1_000,
  restartGraceMs: 1_000,
};
/** These come from an environment that a test does not have, and mean nothing without sockets. */
const SOCKET_OPTIONS = new Set(['listen', 'advertise', ...Object.keys(SECURITY_CHECKS)]);

/** A network in memory, for apps under test to share. It runs the real protocol, and opens no port. */
export class TestNetwork {
  /** The dead letters of every member, oldest first. */
  readonly deadLetters: DeadLetter[] = [];
  readonly #memory = new MemoryNetwork();
  readonly #rendezvous: RendezvousServer;
  readonly #nodes = new Set<KinoNode>();
  readonly #cuts = new Cuts(this.#memory, this.#nodes);
  readonly #apps: INestMicroservice[] = [];
  readonly #joined = new WeakSet<AppBuilder>();
  readonly #stubs = new Stubs((service) => this.options({ service, gracePeriodMs: 0 }));
  readonly #sent = new SentRecord();
  readonly #access: TestAccess | undefined;

  constructor(options: TestNetworkOptions = {}) {
    const { access } = checkOptions({ access: text })(options, 'TestNetwork options');
    const policySource = (this.#access = access === undefined ? undefined : new TestAccess(access));
    const network = {
      attach: (settings: HostSettings) => this.#memory.attach({ ...settings, secrets: [] }),
    };
    this.#rendezvous = new RendezvousServer(
      { listen: RENDEZVOUS, network, access, ...policySource?.optionsOf(RENDEZVOUS_NAME) },
      nestRuntime({ isQuiet: true }),
      { settleMs: 0, policySource },
    );
  }

  /**
   * Runs an app on this network as a microservice, until `close`. An app with `KinoModule` keeps its
   * options, as in `join`. Any other gets a `ServerKino` with `options`.
   */
  async start(
    builder: AppBuilder,
    { configure, ...options }: StartOptions = {},
  ): Promise<INestMicroservice> {
    const module = await this.join(builder, options).compile();
    const strategy = this.#joined.has(builder)
      ? module.get(ServerKino)
      : new ServerKino(this.options(options));
    const app = module.createNestMicroservice({ strategy });
    this.#apps.push(app);
    await configure?.(app);
    await app.listen();
    return app;
  }

  /**
   * Points an app's `KinoModule` at this network, and returns the builder. The app keeps its own
   * options, from `forRoot` or `forRootAsync`, but for addresses, secrets and the network's timings.
   */
  join<Builder extends AppBuilder>(builder: Builder, options: KinoOptions = {}): Builder {
    builder.overrideProvider(AppNode).useFactory({
      inject: [KINO_OPTIONS as never],
      factory: (own) => {
        this.#joined.add(builder);
        return new AppNode(this.options({ ...own, ...TIMINGS, ...options }));
      },
    });
    return builder;
  }

  /** A client on this network: for the test's own calls, or in place of one from `ClientsModule`. */
  client(options: ClientKinoOptions = {}): ClientKino {
    const service = options.service ?? (this.#access && TEST_CLIENT);
    return new ClientKino(this.options({ ...options, service }));
  }

  /** Options that join this network, for `KinoModule.forRoot`, `KINO_OPTIONS`, a server or a client. */
  options<const Own extends KinoOptions>(own?: Own): KinoOptions & Own {
    const network = {
      attach: async (settings: HostSettings) => {
        await this.#rendezvous.start();
        return this.#memory.attach({ ...settings, secrets: [] });
      },
      enlist: (node: KinoNode) => this.#enlist(node),
    };
    const kept = Object.entries(own ?? {}).filter(([key]) => !SOCKET_OPTIONS.has(key));
    const security = this.#access?.optionsOf(own?.service);
    return {
      ...TIMINGS,
      ...(Object.fromEntries(kept) as Own),
      ...security,
      rendezvous: RENDEZVOUS,
      network,
    };
  }

  /**
   * Stands in for a handler of a service that is not there, in place of any earlier stub of that
   * service and route. Resolves to a function that removes it.
   */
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
  stub(
    what: unknown,
    handle: StubFunction,
    options: StubOptions = {},
  ): Promise<() => Promise<void>> {
    return this.#stubs.add(what, handle, options);
  }

  /** The messages sent so far, oldest first: all, or those of one message class or pattern. */
  sent<T extends object>(type: MessageClass<T>): SentMessage<T>[];
  sent<T = unknown>(pattern?: unknown): SentMessage<T>[];
  sent(what?: unknown): SentMessage[] {
    return this.#sent.of(what === undefined ? undefined : routeOf(what));
  }

  /** Forgets the messages sent and the dead letters. */
  clear(): void {
    this.#sent.clear();
    this.deadLetters.length = 0;
  }

  /**
   * Resolves when every message is finished or has failed, durable ones too. It does not wait for those
   * that are scheduled, nor for a durable one whose listener is down or whose next attempt is not due.
   */
  async idle({ timeoutMs = 4_000 }: { timeoutMs?: number } = {}): Promise<void> {
    const deadline = systemClock.now() + timeoutMs;
    // Twice in a row, since a handler's last promise or a listener may yet send.
    for (let streak = 0; streak < 2;) {
      const sources = [...this.#nodes].flatMap(({ workSources }) => workSources);
      let ofFeatures: string[] | undefined;
      void Promise.all(sources.map((ask) => ask())).then((all) => (ofFeatures = all.flat()));
      await new Promise<void>((resolve) => systemClock.after(IDLE_POLL_MS, resolve));
      await waitFor(systemClock, deadline - systemClock.now(), () => ofFeatures !== undefined);
      const left = [...this.#unfinished(), ...(ofFeatures ?? ['a database has not answered'])];
      streak = left.length === 0 ? streak + 1 : 0;
      if (streak === 0 && systemClock.now() >= deadline)
        throw new Error(`The network is not idle after ${timeoutMs} ms: ${left.join('; ')}.`);
    }
  }

  /** Stops all traffic between two services or node ids; or, with one, between it and all other nodes. */
  cut(one: string, other?: string): void {
    this.#checkNames(one, other);
    this.#cuts.add([one, other]);
  }

  /** Undoes `cut`. */
  heal(one: string, other?: string): void {
    // The nodes of a cut may have crashed since.
    if (!this.#cuts.remove([one, other])) this.#checkNames(one, other);
  }

  /** Kills a service's nodes, or the node with this id, with no drain and no goodbye. */
  crash(name: string): void {
    for (const node of this.#named(name)) {
      this.#nodes.delete(node);
      this.#memory.crash(node.id);
      void node.halt();
    }
  }

  /** Closes the apps from `start`, the latest first, then every other node, and the rendezvous. */
  async close(): Promise<void> {
    try {
      for (const app of this.#apps.splice(0).toReversed()) await app.close();
    } finally {
      await Promise.all(Array.from(this.#nodes, (node) => node.close()));
      await this.#rendezvous.close();
    }
  }

  #enlist(node: KinoNode): void {
    this.#nodes.add(node);
    this.#cuts.applyTo(node);
    node.status.subscribe((status) => status === 'disconnected' && this.#nodes.delete(node));
    node.listeners.add(
      'deadLetter',
      (letter) => this.#nodes.has(node) && this.deadLetters.push(letter),
    );
    this.#sent.watch(node);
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
        ...(node.core.inbox.isIdle && !node.core.publisher.isSearching
          ? []
          : [`${node.id} is at work`]),
      ];
    });
  }

  #named(name: string): KinoNode[] {
    const nodes = [...this.#nodes].filter((node) => isCalled(node, name));
    if (nodes.length > 0) return nodes;
    throw new Error(
      `No service or node is called "${name}". There are: ${Array.from(this.#nodes, ({ id }) => id).join(', ')}.`,
    );
  }

  #checkNames(one: string, other: string | undefined): void {
    this.#named(one);
    if (other !== undefined) this.#named(other);
  }
}
