import { ConfigurableModuleBuilder, Inject, Module } from '@nestjs/common';
import type { ConfigurableModuleAsyncOptions, DynamicModule } from '@nestjs/common';
import type {
  OnApplicationBootstrap,
  OnApplicationShutdown,
  OnModuleDestroy,
} from '@nestjs/common';
import { routeName } from '../../core/message/route.js';
import type { KinoEvents, KinoStats } from '../../core/monitoring/events.js';
import { formatAddress } from '../../core/network/address.js';
import { options as checkOptions, refuse, type Check } from '../../core/runtime/checks.js';
import { Bridge } from '../../features/relay/bridge.js';
import { settingsOf, type NodeOptions, type Settings } from '../../node/options.js';
import { boundToItself } from './behind-proxies.js';
import { nestRuntime } from './options.js';
import { routeOf } from './patterns.js';

/** How a bridge joins one of its networks. Its `service` is `bridge` unless you name it. */
export type BridgeSideOptions = NodeOptions & { rendezvous: NodeOptions['rendezvous'] };

export interface KinoBridgeOptions {
  /** The network that has the handlers. */
  from: BridgeSideOptions;
  /** The network that gets to call them. */
  to: BridgeSideOptions;
  /** What crosses: patterns, message classes, identities, and prefixes such as `'orders.*'`. */
  routes: readonly unknown[];
}

const side: Check<Settings> = (value, name) => {
  if (!(value as NodeOptions | null)?.hasOwnProperty?.('rendezvous')) {
    throw new TypeError(`"${name}" needs "rendezvous": the address of that network's rendezvous.`);
  }
  const settings = settingsOf(value as NodeOptions, {}, name);
  return { ...settings, service: settings.service ?? 'bridge' };
};

const routes: Check<string[]> = (value, name) => {
  if (!Array.isArray(value) || value.length === 0) refuse(name, 'a list of routes', value);
  return value.map(
    (entry) => routeName(routeOf(entry)).trim() || refuse(name, 'a list of names', value),
  );
};

const check = checkOptions({ from: side, to: side, routes });

/** A running bridge, which `KinoBridgeModule` provides. */
export class KinoBridge {
  readonly #bridge: Bridge;

  /** @internal */
  constructor(bridge: Bridge) {
    this.#bridge = bridge;
  }

  /** Listens to both of its nodes. Returns a function that stops listening. */
  on<Name extends keyof KinoEvents>(event: Name, listener: KinoEvents[Name]): () => void {
    return this.#bridge.listeners.add(event, listener);
  }

  stats(): { from: KinoStats; to: KinoStats } {
    return { from: this.#bridge.far.stats(), to: this.#bridge.near.stats() };
  }
}

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<KinoBridgeOptions>({
    alwaysTransient: true,
  })
    .setClassMethodName('forRoot')
    .setFactoryMethodName('createKinoBridgeOptions')
    .build();

export type KinoBridgeAsyncOptions = ConfigurableModuleAsyncOptions<
  KinoBridgeOptions,
  'createKinoBridgeOptions'
>;

function createBridge(options: KinoBridgeOptions): Bridge {
  const { from, to, routes: listed } = check(options, 'bridge options');
  if (!from || !to || !listed) throw new TypeError('A bridge needs "from", "to" and "routes".');
  const farAddresses = from.rendezvous!.map(formatAddress);
  const shared = to
    .rendezvous!.map(formatAddress)
    .find((address) => farAddresses.includes(address));
  if (shared && from.network === to.network) {
    throw new TypeError(
      `"from" and "to" both have the rendezvous ${shared}. A bridge joins two networks.`,
    );
  }
  return boundToItself(new Bridge({ from, to, routes: listed }, nestRuntime()));
}

/** Offers some routes of one network in another, and relays them. Import it once for each direction. */
@Module({
  providers: [
    { provide: Bridge, inject: [MODULE_OPTIONS_TOKEN], useFactory: createBridge },
    {
      provide: KinoBridge,
      inject: [Bridge],
      useFactory: (bridge: Bridge) => boundToItself(new KinoBridge(bridge)),
    },
  ],
  exports: [KinoBridge],
})
export class KinoBridgeModule
  extends ConfigurableModuleClass
  implements OnApplicationBootstrap, OnModuleDestroy, OnApplicationShutdown
{
  readonly #bridge: Bridge;

  /** @internal */
  constructor(@Inject(Bridge) bridge: Bridge) {
    super();
    this.#bridge = bridge;
    boundToItself(this);
  }

  static override forRoot(options: KinoBridgeOptions): DynamicModule {
    return super.forRoot(options);
  }

  static override forRootAsync(options: KinoBridgeAsyncOptions): DynamicModule {
    return super.forRootAsync(options);
  }

  onApplicationBootstrap(): Promise<void> {
    return this.#bridge.start();
  }

  onModuleDestroy(): Promise<void> {
    return this.#bridge.drain();
  }

  onApplicationShutdown(): Promise<void> {
    return this.#bridge.close();
  }
}
