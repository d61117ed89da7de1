import { ConfigurableModuleBuilder, Global, Inject, Module } from '@nestjs/common';
import type { ConfigurableModuleAsyncOptions, DynamicModule } from '@nestjs/common';
import type { OnApplicationShutdown, OnModuleInit } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';

import { RendezvousServer } from '../../core/rendezvous/rendezvous-server.js';
import { callSiteOf } from '../../core/runtime/call-site.js';
import { watchHandlers } from './actor.js';
import { ActorHostManager } from './actor-host-manager.js';
import { AppEdgeModule } from './app-edge-module.js';
import { AppNode } from './app-node.js';
import { boundToItself } from './behind-proxies.js';
import { ClientKino } from './client-kino.js';
import { MessageHub } from './message-hub.js';
import type { KinoOptions } from './options.js';
import { ServerKinoModule } from './server-module.js';
import { workersModule, type KinoWorkersOptions } from './workers-module.js';

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<KinoOptions>({
    optionsInjectionToken: 'KINO_OPTIONS',
  })
    .setClassMethodName('forRoot')
    .setFactoryMethodName('createKinoOptions')
    .build();

/** The token of the options given to `KinoModule`, for a test to override. */
export const KINO_OPTIONS = MODULE_OPTIONS_TOKEN;

export type KinoAsyncOptions = ConfigurableModuleAsyncOptions<KinoOptions, 'createKinoOptions'>;

/** Gives an app one node, which `ServerKino`, `ClientKino`, `MessageHub` and `ActorHostManager` share. */
@Global()
@Module({
  imports: [AppEdgeModule, ServerKinoModule],
  providers: [
    { provide: AppNode, inject: [KINO_OPTIONS], useFactory: (options) => new AppNode(options) },
    { provide: ClientKino, inject: [AppNode], useFactory: (app: AppNode) => new ClientKino(app) },
    {
      provide: MessageHub,
      inject: [AppNode],
      useFactory: ({ node }: AppNode) => boundToItself(new MessageHub(node)),
    },
    {
      provide: ActorHostManager,
      inject: [AppNode],
      useFactory: ({ node }: AppNode) => boundToItself(new ActorHostManager(node)),
    },
  ],
  exports: [AppNode, ServerKinoModule, ClientKino, MessageHub, ActorHostManager],
})
export class KinoModule
  extends ConfigurableModuleClass
  implements OnModuleInit, OnApplicationShutdown
{
  readonly #app: AppNode;
  readonly #modules: ModulesContainer;

  /** @internal */
  constructor(@Inject(AppNode) app: AppNode, @Inject(ModulesContainer) modules: ModulesContainer) {
    super();
    this.#modules = modules;
    this.#app = app;
    // Nest gives the controllers' methods to the server after it has built every module.
    for (const { controllers } of modules.values()) {
      for (const { metatype } of controllers.values())
        if (metatype) watchHandlers(metatype.prototype);
    }
    boundToItself(this);
  }

  /** With no `rendezvous` key the app is a network of one. */
  static override forRoot(options: KinoOptions = {}): DynamicModule {
    return super.forRoot(options);
  }

  static override forRootAsync(options: KinoAsyncOptions): DynamicModule {
    return super.forRootAsync(options);
  }

  /** Runs a module's controllers in worker threads, behind this app's node. Import it beside `forRoot`. */
  static forWorkers(options: KinoWorkersOptions): DynamicModule {
    return workersModule(options, callSiteOf(KinoModule.forWorkers), KinoModule);
  }

  /** Nest starts global modules first, so other modules can send from their own hooks. */
  async onModuleInit(): Promise<void> {
    // The rendezvous that this node joins may run in this same app, so that starts first.
    for (const { providers } of this.#modules.values()) {
      await (providers.get(RendezvousServer)?.instance as RendezvousServer | undefined)?.start();
    }
    await this.#app.node.start();
  }

  /** Nest stops global modules last, so other modules can still send while they shut down. */
  onApplicationShutdown(): Promise<void> {
    return this.#app.close();
  }
}
