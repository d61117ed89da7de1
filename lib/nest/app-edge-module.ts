import { Inject, Module, type OnApplicationBootstrap, type OnModuleDestroy } from '@nestjs/common';
import { ExternalContextCreator, ModulesContainer } from '@nestjs/core';
import { Transport, type Server } from '@nestjs/microservices';
import { TRANSPORT_METADATA } from '@nestjs/microservices/constants.js';
import { handlerNamesOf } from './actor.js';
import { AppNode } from './app-node.js';
import { lateFilters } from './late-filters.js';
import { KINO_TRANSPORT } from './options.js';
import { ServerKino } from './server-kino.js';

/**
 * Nest runs hooks by each module's distance from the root: start-up from the far end, and shutdown
 * from the near end. This module sets its own distance to -1. So it announces the routes after every
 * other module has bootstrapped, and drains before any has been destroyed.
 */
@Module({})
export class AppEdgeModule implements OnApplicationBootstrap, OnModuleDestroy {
  readonly #app: AppNode;
  readonly #modules: ModulesContainer;

  constructor(
    @Inject(AppNode) app: AppNode,
    @Inject(ModulesContainer) modules: ModulesContainer,
    @Inject(ExternalContextCreator) creator: ExternalContextCreator,
  ) {
    app.lateFilters = lateFilters(modules, creator);
    this.#app = app;
    this.#modules = modules;
    const all = [...modules.values()];
    if (
      all.filter(({ providers, exports }) => providers.has(AppNode) && exports.has(AppNode))
        .length > 1
    ) {
      throw new Error(
        'KinoModule is imported twice. It is global: import it once, in the root module. A module for forWorkers gets it without an import.',
      );
    }
    all.find(({ metatype }) => metatype === AppEdgeModule)!.distance = -1;
  }

  async onApplicationBootstrap(): Promise<void> {
    // Early releases of Nest 11 keep no registry of servers.
    const registry = this.#modules.getRpcTargetRegistry?.<Server>();
    const servers: Server[] = [];
    registry?.subscribe((server) => servers.push(server)).unsubscribe();
    const handlers = handlersOf(this.#modules);
    this.#checkAttachment(handlers, servers);
    if (registry) this.#checkTransports(handlers, servers);
    await this.#app.bootstrapped();
  }

  onModuleDestroy(): Promise<void> {
    return this.#app.node.drain();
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
    if (this.#app.isServerAttached || servers.some((server) => server instanceof ServerKino))
      return;
    // A handler without a transport may be meant for another server of the app.
    const idle = handlers.find(
      ({ transport }) =>
        transport === KINO_TRANSPORT || (transport === undefined && servers.length === 0),
    );
    if (!idle) return;
    this.#app.node.runtime.log.warn(
      `${idle.name} will get no messages, because ServerKino is not attached to this app. In ` +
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

function handlersOf(modules: ModulesContainer): Declared[] {
  const controllers = [...modules.values()].flatMap((module) => [...module.controllers.values()]);
  return controllers.flatMap(({ metatype }) =>
    handlerNamesOf(metatype?.prototype).map((key) => ({
      name: `${metatype!.name}.${key}`,
      transport: Reflect.getMetadata(TRANSPORT_METADATA, metatype!.prototype[key]),
    })),
  );
}
