import { createRequire } from 'node:module';
import { dirname, isAbsolute, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { Inject, Logger, Module, type DynamicModule, type LogLevel } from '@nestjs/common';
import type { OnApplicationShutdown, OnModuleInit } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { options as checkOptions, refuse, wholeNumber } from '../runtime/checks.js';
import { ThreadPool } from '../threads/thread-pool.js';
import { AppNode } from './app-node.js';
import { boundToItself } from './behind-proxies.js';
import { setDistance } from './nest-internals.js';

export interface KinoWorkersOptions {
  /**
   * The compiled file of a Nest module: `new URL('./reports.module.js', import.meta.url)`, or an
   * absolute path. The module is its default export, or the only one that it exports.
   */
  module: URL | string;
  /** Default: 1. */
  threads?: number;
}

const LOG_LEVELS: LogLevel[] = ['verbose', 'debug', 'log', 'warn', 'error', 'fatal'];

const check = checkOptions({
  module(value, name) {
    const text = value instanceof URL ? value.href : value;
    if (typeof text === 'string' && text.startsWith('file:')) return text;
    if (typeof text === 'string' && isAbsolute(text)) return pathToFileURL(text).href;
    return refuse(name, "a file's URL or absolute path", value);
  },
  threads: wholeNumber(1, 1024),
});

function createPool({ node, options }: AppNode, module: string, threads: number): ThreadPool {
  // The copy of this package that the module itself imports, or injection would not match.
  const root = dirname(createRequire(module).resolve('nestjs-kino/package.json'));
  const { service, codec, timeoutMs, routeTimeoutMs, threshold, gracePeriodMs } = node.settings;
  const { restartGraceMs } = node.settings;
  const { maxMessageBytes, maxInboxBytes, maxOutboxBytes, maxHops, maxStreams } = node.settings;
  const limits = { maxMessageBytes, maxInboxBytes, maxOutboxBytes, maxHops, maxStreams };
  const uncopyable = {
    ...options,
    codec: typeof codec === 'object',
    context: node.settings.context,
  };
  return new ThreadPool(node, {
    entry: join(root, 'dist/esm/nest/worker-main.js'),
    threads,
    data: {
      module,
      options: {
        service,
        codec: typeof codec === 'string' ? codec : undefined,
        timeoutMs,
        routeTimeoutMs,
        threshold,
        gracePeriodMs,
        restartGraceMs,
        ...limits,
      },
      needs: Object.entries(uncopyable).flatMap(([key, isSet]) => (isSet ? key : [])),
      logLevels: LOG_LEVELS.filter((level) => Logger.isLevelEnabled(level)),
    },
  });
}

/**
 * Nest runs hooks by each module's distance from the root. This one puts itself just short of the
 * global modules: its threads start right after the node, and stop right before it. So other
 * modules can call them from their own hooks.
 */
@Module({})
class WorkersModule implements OnModuleInit, OnApplicationShutdown {
  readonly #pool: ThreadPool;

  constructor(
    @Inject(ThreadPool) pool: ThreadPool,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    this.#pool = pool;
    setDistance(modules, WorkersModule, Number.MAX_SAFE_INTEGER);
    boundToItself(this);
  }

  onModuleInit(): Promise<void> {
    return this.#pool.start();
  }

  onApplicationShutdown(): Promise<void> {
    return this.#pool.close();
  }
}

export function workersModule(options: KinoWorkersOptions): DynamicModule {
  const { module = refuse('module', "a file's URL", undefined), threads = 1 } = check(
    options,
    'worker options',
  );
  const useFactory = (app: AppNode | undefined): ThreadPool => {
    if (app) return boundToItself(createPool(app, module, threads));
    throw new Error('KinoModule.forWorkers(...) needs KinoModule.forRoot(...) in the same app.');
  };
  return {
    module: WorkersModule,
    providers: [
      { provide: ThreadPool, inject: [{ token: AppNode, optional: true }], useFactory },
      // Nest may tell dynamic modules apart by their metadata, in which functions all look alike.
      { provide: 'KINO_WORKERS', useValue: module },
    ],
  };
}
