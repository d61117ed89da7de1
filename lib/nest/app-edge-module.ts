import { Inject, Module, type OnApplicationBootstrap, type OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { TRANSPORT_METADATA } from '@nestjs/microservices/constants.js';
import { handlerNamesOf } from './actor.js';
import { AppNode } from './app-node.js';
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

  constructor(@Inject(AppNode) app: AppNode, @Inject(ModulesContainer) modules: ModulesContainer) {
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
    this.#checkAttachment();
    await this.#app.bootstrapped();
  }

  onModuleDestroy(): Promise<void> {
    return this.#app.node.drain();
  }

  #checkAttachment(): void {
    const servers: unknown[] = [];
    // Early releases of Nest 11 keep no such registry.
    this.#modules
      .getRpcTargetRegistry?.()
      .subscribe((server) => servers.push(server))
      .unsubscribe();
    if (this.#app.isServerAttached || servers.some((server) => server instanceof ServerKino))
      return;
    // A handler without a transport may be meant for another server of the app.
    const idle = handlersOf(this.#modules).find(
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

function handlersOf(modules: ModulesContainer): { name: string; transport: unknown }[] {
  const controllers = [...modules.values()].flatMap((module) => [...module.controllers.values()]);
  return controllers.flatMap(({ metatype }) =>
    handlerNamesOf(metatype?.prototype).map((key) => ({
      name: `${metatype!.name}.${key}`,
      transport: Reflect.getMetadata(TRANSPORT_METADATA, metatype!.prototype[key]),
    })),
  );
}
