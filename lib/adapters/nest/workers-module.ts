import { createRequire } from 'node:module';
import { dirname, isAbsolute, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { Inject, Logger, Module, type DynamicModule, type LogLevel } from '@nestjs/common';
import type { OnApplicationShutdown, OnModuleInit, Type } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { CallSite } from '../../core/runtime/call-site.js';
import { options as checkOptions, refuse, wholeNumber } from '../../core/runtime/checks.js';
import type { ThreadData } from '../../features/threads/notes.js';
import type { ThreadEntry } from '../../features/threads/thread.js';
import { ThreadPool } from '../../features/threads/thread-pool.js';
import { AppNode } from './app-node.js';
import { boundToItself } from './behind-proxies.js';
import { setDistance } from './nest-internals.js';
import { runThreadApp } from './thread-app.js';
import { CLASS_THREAD_SCRIPT, takeOverThread, workersCallAt } from './worker-class.js';

export interface KinoWorkersOptions {
  /**
   * A Nest module. Give its class while the calling file loads, as in a `@Module()` decorator. Each
   * thread then loads that file up to this call, which works in a bundle too.
   *
   * Or give its compiled file: `new URL('./reports.module.js', import.meta.url)`, or an absolute
   * path. The module is its default export, or the only one that it exports.
   */
  module: Type | URL | string;
  /** Default: 1. */
  threads?: number;
}

const LOG_LEVELS: LogLevel[] = ['verbose', 'debug', 'log', 'warn', 'error', 'fatal'];

const MODULE_FORMS = "a module's class, or its file's URL or absolute path";

export const BUNDLE_HINT =
  "In a bundled app, such as a Nest monorepo, give forWorkers the module's class in place of its file.";

const check = checkOptions({
  module(value, name): Type | string {
    if (typeof value === 'function') return value as Type;
    const text = value instanceof URL ? value.href : value;
    if (typeof text === 'string' && text.startsWith('file:')) return text;
    if (typeof text === 'string' && isAbsolute(text)) return pathToFileURL(text).href;
    return refuse(name, MODULE_FORMS, value);
  },
  threads: wholeNumber(1, 1024),
});

/** Where the threads get their module from. */
type ModuleSource = Pick<ThreadData, 'module' | 'workersCall'>;

function entryFor({ module, workersCall }: ModuleSource): ThreadEntry {
  if (workersCall) return { script: CLASS_THREAD_SCRIPT };
  try {
    // The copy of this package that the module itself imports, or injection would not match.
    const root = dirname(createRequire(module).resolve('nestjs-kino/package.json'));
    return { path: join(root, 'dist/esm/adapters/nest/worker-main.js') };
  } catch (cause) {
    throw new Error(`nestjs-kino is not installed beside ${module}. ${BUNDLE_HINT}`, { cause });
  }
}

function createPool({ node, options }: AppNode, source: ModuleSource, threads: number): ThreadPool {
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
    entry: entryFor(source),
    threads,
    data: {
      ...source,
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

/** `site` is where `forWorkers` was called. `KinoModule` is handed in, since its file imports this one. */
export function workersModule(
  options: KinoWorkersOptions,
  site: CallSite | undefined,
  kinoModule: Type,
): DynamicModule {
  const { module = refuse('module', MODULE_FORMS, undefined), threads = 1 } = check(
    options,
    'worker options',
  );
  let source: ModuleSource;
  if (typeof module === 'string') source = { module };
  else {
    const workersCall = workersCallAt(site);
    takeOverThread(workersCall, () => runThreadApp(kinoModule, module));
    source = { module: module.name, workersCall };
  }
  const useFactory = (app: AppNode | undefined): ThreadPool => {
    if (app) return boundToItself(createPool(app, source, threads));
    throw new Error('KinoModule.forWorkers(...) needs KinoModule.forRoot(...) in the same app.');
  };
  return {
    module: WorkersModule,
    providers: [
      { provide: ThreadPool, inject: [{ token: AppNode, optional: true }], useFactory },
      // Nest may tell dynamic modules apart by their metadata, in which functions all look alike.
      { provide: 'KINO_WORKERS', useValue: source },
    ],
  };
}
