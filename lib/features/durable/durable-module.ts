import { ConfigurableModuleBuilder, Global, Inject, Module } from '@nestjs/common';
import type { ConfigurableModuleAsyncOptions, DynamicModule } from '@nestjs/common';
import type { OnApplicationBootstrap, OnApplicationShutdown } from '@nestjs/common';
import type { OnModuleDestroy, OnModuleInit } from '@nestjs/common';
import { AppNode } from '../../adapters/nest/app-node.js';
import { boundToItself } from '../../adapters/nest/behind-proxies.js';
import { ClientKino } from '../../adapters/nest/client-kino.js';
import { openDatabase } from './database.js';
import { DurableHub } from './durable-hub.js';
import { DurableNode } from './durable-node.js';
import { durableSettingsOf, type DurableOptions } from './options.js';

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<DurableOptions>()
    .setClassMethodName('forRoot')
    .setFactoryMethodName('createDurableOptions')
    .build();

export type DurableAsyncOptions = ConfigurableModuleAsyncOptions<
  DurableOptions,
  'createDurableOptions'
>;

async function createDurableNode(given: DurableOptions, app?: AppNode): Promise<DurableNode> {
  if (!app) throw new Error('DurableModule needs KinoModule.forRoot(...) in the same app.');
  const settings = durableSettingsOf(given);
  return boundToItself(new DurableNode(app.node, await openDatabase(settings), settings));
}

/** Provides `DurableHub` to the whole app, and delivers what the app's service has stored. */
@Global()
@Module({
  providers: [
    {
      provide: DurableNode,
      inject: [MODULE_OPTIONS_TOKEN, { token: AppNode, optional: true }],
      useFactory: createDurableNode,
    },
    {
      provide: DurableHub,
      inject: [DurableNode, { token: ClientKino, optional: true }],
      useFactory: (durable: DurableNode, client: ClientKino) =>
        boundToItself(new DurableHub(durable, client)),
    },
  ],
  exports: [DurableHub],
})
export class DurableModule
  extends ConfigurableModuleClass
  implements OnModuleInit, OnApplicationBootstrap, OnModuleDestroy, OnApplicationShutdown
{
  readonly #durable: DurableNode;

  /** @internal */
  constructor(@Inject(DurableNode) durable: DurableNode) {
    super();
    this.#durable = durable;
    boundToItself(this);
  }

  static override forRoot(options: DurableOptions): DynamicModule {
    return super.forRoot(options);
  }

  static override forRootAsync(options: DurableAsyncOptions): DynamicModule {
    return super.forRootAsync(options);
  }

  onModuleInit(): Promise<void> {
    return this.#durable.check();
  }

  onApplicationBootstrap(): void {
    this.#durable.start();
  }

  onModuleDestroy(): Promise<void> {
    return this.#durable.stop();
  }

  /** Nest stops global modules last, so other modules can still emit while they shut down. */
  onApplicationShutdown(): Promise<void> {
    return this.#durable.close();
  }
}
