import { ConfigurableModuleBuilder, Inject, Module } from '@nestjs/common';
import type {
  ConfigurableModuleAsyncOptions,
  DynamicModule,
  OnApplicationShutdown,
} from '@nestjs/common';
import type { RendezvousOptions } from '../../core/rendezvous/rendezvous-options.js';
import { RendezvousServer } from '../../core/rendezvous/rendezvous-server.js';
import { boundToItself } from './behind-proxies.js';
import { nestRuntime } from './options.js';

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<RendezvousOptions>()
    .setClassMethodName('forRoot')
    .setFactoryMethodName('createRendezvousOptions')
    .build();

export type RendezvousAsyncOptions = ConfigurableModuleAsyncOptions<
  RendezvousOptions,
  'createRendezvousOptions'
>;

/** Runs a rendezvous inside a Nest app, and provides it as `RendezvousServer`. */
@Module({
  providers: [
    {
      provide: RendezvousServer,
      inject: [MODULE_OPTIONS_TOKEN],
      useFactory: (options: RendezvousOptions) =>
        boundToItself(new RendezvousServer(options, nestRuntime())),
    },
  ],
  exports: [RendezvousServer],
})
export class RendezvousModule extends ConfigurableModuleClass implements OnApplicationShutdown {
  readonly #server: RendezvousServer;

  /** @internal */
  constructor(@Inject(RendezvousServer) server: RendezvousServer) {
    super();
    this.#server = server;
    boundToItself(this);
  }

  static override forRoot(options: RendezvousOptions = {}): DynamicModule {
    return super.forRoot(options);
  }

  static override forRootAsync(options: RendezvousAsyncOptions): DynamicModule {
    return super.forRootAsync(options);
  }

  onModuleInit(): Promise<void> {
    return this.#server.start();
  }

  onApplicationShutdown(): Promise<void> {
    return this.#server.close();
  }
}
