import { Inject, Module } from '@nestjs/common';
import type { NestModule, OnApplicationBootstrap, OnModuleDestroy, Type } from '@nestjs/common';
import { ExternalContextCreator, ModulesContainer } from '@nestjs/core';
import { Transport, type Server } from '@nestjs/microservices';
import type { MethodIdentity } from '../../core/actors/handler.js';
import { describeError } from '../../core/runtime/log.js';
import { handlerNamesOf, inheritMailbox } from './actor.js';
import { ActorHostManager } from './actor-host-manager.js';
import { AppNode } from './app-node.js';
import { boundToItself } from './behind-proxies.js';
import { lateFilters } from './late-filters.js';
import { extrasOf, serversOf, setDistance, transportOf } from './nest-internals.js';
import { KINO_TRANSPORT } from './options.js';
import { ServerKino } from './server-kino.js';
import { startUpHooks } from './start-up-hooks.js';
import { unassignedHandlers } from './unassigned-actors.js';

/**
 * Nest runs hooks by each module's distance from the root: start-up from the far end, and shutdown
 * from the near end. This module sets its own distance to -1. So it announces the routes after every
 * other module has bootstrapped, and drains before any has been destroyed.
 */
@Module({})
export class AppEdgeModule implements NestModule, OnApplicationBootstrap, OnModuleDestroy {
  readonly #app: AppNode;
  readonly #modules: ModulesContainer;
  readonly #actors: ActorHostManager;

  constructor(
    @Inject(AppNode) app: AppNode,
    @Inject(ModulesContainer) modules: ModulesContainer,
    @Inject(ExternalContextCreator) creator: ExternalContextCreator,
    @Inject(ActorHostManager) actors: ActorHostManager,
  ) {
    app.lateFilters = lateFilters(modules, creator);
    app.methodsOf = methodsByExtras(modules);
    app.onInitMissing = () =>
      this.#startWithoutInit().catch((error) => app.node.runtime.log.error(describeError(error)));
    this.#app = app;
    this.#actors = actors;
    this.#modules = modules;
    if (kinoModulesOf(modules).length > 1) {
      throw new Error(
        'KinoModule is imported twice. It is global: import it once, in the root module. A module for forWorkers gets it without an import.',
      );
    }
    // This must happen before Nest gives the controllers' handlers to the server.
    for (const controller of controllersOf(modules)) inheritMailbox(controller);
    setDistance(modules, AppEdgeModule, -1);
    boundToItself(this);
  }

  /** `app.init()` asks each module for its middleware before it runs any hook. */
  configure(): void {
    this.#app.initBegins();
  }

  async onApplicationBootstrap(): Promise<void> {
    const servers = serversOf(this.#modules);
    const handlers = handlersOf(this.#modules);
    this.#checkAttachment(handlers, servers);
    this.#checkTransports(handlers, servers);
    this.#checkProviders();
    await this.#app.bootstrapped();
  }

  onModuleDestroy(): Promise<void> {
    return this.#app.node.drain();
  }

  /**
   * Nest's own transports serve an app that never calls `init()`. That is safe if the app has no
   * start-up hooks. If it has, a handler could run before, say, its database is connected.
   */
  async #startWithoutInit(): Promise<void> {
    const ownModules = [AppEdgeModule, ...kinoModulesOf(this.#modules)];
    const [hook, ...others] = startUpHooks(this.#modules, ownModules);
    if (hook === undefined) return this.onApplicationBootstrap();
    const more = others.length > 0 ? ` and ${others.length} more` : '';
    this.#app.node.runtime.log.warn(
      `No routes are announced until the app has run its start-up hooks (${hook}${more}). After app.startAllMicroservices(), call app.init() or app.listen().`,
    );
  }

  /** Every other module's hooks have run by now, and with them their calls of `assignActor`. */
  #checkProviders(): void {
    const assigned = this.#actors.hosts.flatMap(({ actors }) => actors);
    for (const name of unassignedHandlers(this.#modules, assigned)) {
      this.#app.node.runtime.log.warn(
        `${name} will get no messages: its class is a provider that has not been assigned. List the class under "controllers", or pass the provider to ActorHostManager.assignActor() in onModuleInit.`,
      );
    }
  }

  /** After a move from another transport, a handler that still names it would never run. */
  #checkTransports(handlers: Declared[], servers: Server[]): void {
    for (const { name, transport } of handlers) {
      const isServed = servers.some(({ transportId }) => (transportId ?? transport) === transport);
      if (transport === undefined || transport === KINO_TRANSPORT || isServed) continue;
      const tag =
        typeof transport === 'number' ? `Transport.${Transport[transport]}` : String(transport);
      this.#app.node.runtime.log.warn(
        `${name} will get no messages: it is tagged ${tag}, which this app does not run. Remove the tag, or make it KINO_TRANSPORT.`,
      );
    }
  }

  #checkAttachment(handlers: Declared[], servers: Server[]): void {
    const { node, isServerAttached } = this.#app;
    const isReachable = (server: Server): boolean =>
      server instanceof ServerKino && ServerKino.isNetworked(server);
    if (isServerAttached || servers.some(isReachable)) return;
    const idle =
      handlers.find(({ transport }) => transport === KINO_TRANSPORT) ??
      handlers.find(({ transport }) => transport === undefined);
    if (!idle) return;
    // A handler without a transport may be meant for another server of the app.
    const mayBeMeant =
      idle.transport === undefined && servers.some((server) => !(server instanceof ServerKino));
    node.runtime.log[mayBeMeant ? 'info' : 'warn'](
      `${idle.name} will get no messages${mayBeMeant ? ' over kino' : ''}, because the ServerKino of KinoModule is not attached to this app. In ` +
        'main.ts, before app.init() or app.listen(), add: app.connectMicroservice({ strategy: ' +
        'app.get(ServerKino) }, { inheritAppConfig: true }); await app.startAllMicroservices(); ' +
        'Or, without HTTP: NestFactory.createMicroservice(AppModule, { inject: [ServerKino], ' +
        'useFactory: (strategy: ServerKino) => ({ strategy }) })',
    );
  }
}

interface Declared {
  readonly name: string;
  readonly transport: unknown;
}

/** `KinoModule`, once for each import of it. Its file imports this one, so it cannot be named here. */
function kinoModulesOf(modules: ModulesContainer): Type[] {
  return [...modules.values()]
    .filter(({ providers, exports }) => providers.has(AppNode) && exports.has(AppNode))
    .map(({ metatype }) => metatype);
}

function controllersOf(modules: ModulesContainer): Type[] {
  const wrappers = [...modules.values()].flatMap((module) => [...module.controllers.values()]);
  return wrappers.flatMap(({ metatype }) => (metatype as Type | null) ?? []);
}

/**
 * Finds methods by their `extras`. The index is built on first use, after `inheritMailbox` has
 * replaced those.
 */
function methodsByExtras(modules: ModulesContainer): (extras: object) => MethodIdentity[] {
  const methods = new Map<unknown, MethodIdentity[]>();
  return (wanted) => {
    for (const type of methods.size === 0 ? controllersOf(modules) : []) {
      for (const key of handlerNamesOf(type.prototype)) {
        const extras = extrasOf(type.prototype[key]);
        methods.set(extras, [
          ...(methods.get(extras) ?? []),
          { type, name: `${type.name}.${key}` },
        ]);
      }
    }
    return methods.get(wanted) ?? [];
  };
}

function handlersOf(modules: ModulesContainer): Declared[] {
  return controllersOf(modules).flatMap(({ name, prototype }) =>
    handlerNamesOf(prototype).map((key) => ({
      name: `${name}.${key}`,
      transport: transportOf(prototype[key]),
    })),
  );
}
