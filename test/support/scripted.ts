import { Controller, UseGuards, UseInterceptors } from '@nestjs/common';
import type { CanActivate, NestInterceptor, Type } from '@nestjs/common';
import { Ctx, EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import { MessageHandler } from 'nestjs-kino';
import type { ClientKinoOptions, HandlerOptions, KinoContext } from 'nestjs-kino';
import type { KinoEvents, KinoOptions, MessageClass } from 'nestjs-kino';
import { afterEach, describe } from 'vitest';
import { NETWORKS, useCluster } from './cluster.js';
import { until } from './waiting.js';

type Script<Data = any> = (data: Data, context: KinoContext) => unknown;

interface ScriptOptions extends HandlerOptions {
  guard?: CanActivate;
  interceptor?: NestInterceptor;
}

function controller(route: any, script: Script, { guard, interceptor }: ScriptOptions) {
  @Controller()
  @UseGuards(...(guard ? [guard] : []))
  @UseInterceptors(...(interceptor ? [interceptor] : []))
  class Scripted {
    @route
    handle(@Payload() data: unknown, @Ctx() context: KinoContext) {
      return script(data, context);
    }
  }
  return Scripted;
}

function extrasOf(options: ScriptOptions): HandlerOptions {
  const { guard: _, interceptor: __, ...extras } = options;
  return extras;
}

/** A controller with one `@MessagePattern`. */
export const answers = (pattern: string, script: Script, options: ScriptOptions = {}) =>
  controller(MessagePattern(pattern, extrasOf(options)), script, options);

/** A controller with one `@EventPattern`. */
export const hears = (pattern: string, script: Script, options: ScriptOptions = {}) =>
  controller(EventPattern(pattern, extrasOf(options)), script, options);

/** A controller with one `@MessageHandler`. */
export const handles = <T extends object>(
  type: MessageClass<T>,
  script: Script<T>,
  options: ScriptOptions = {},
) => controller(MessageHandler(type, extrasOf(options)), script, options);

const stalls: Stall[] = [];

/** A handler whose runs last until the test finishes them. */
export class Stall {
  readonly runs: { data: any; context: KinoContext; finish(): void }[] = [];
  /** The most runs that there have been at a time. */
  peak = 0;
  #running = 0;
  #isOpen = false;

  /** `result` makes what a finished run returns. */
  constructor(private readonly result: Script = () => 'done') {
    stalls.push(this);
  }

  readonly script: Script = async (data, context) => {
    this.peak = Math.max(this.peak, ++this.#running);
    await new Promise<void>((finish) => {
      this.runs.push({ data, context, finish });
      if (this.#isOpen) finish();
    });
    this.#running--;
    return this.result(data, context);
  };

  /** The payloads of its runs, in the order that they started. */
  get started() {
    return this.runs.map(({ data }) => data);
  }

  /** Resolves to the run of that number, counted from 1, once it has started. */
  async run(number: number) {
    return await until(() => this.runs[number - 1]);
  }

  /** Finishes every run, and those to come. */
  open() {
    this.#isOpen = true;
    for (const { finish } of this.runs) finish();
  }
}

/** A cluster whose apps answer `ping`, and which closes without waiting for what a test has left. */
function useScriptedCluster(kind: (typeof NETWORKS)[number]) {
  const cluster = useCluster(kind);
  const { client } = cluster;
  return Object.assign(cluster, {
    client: (options: ClientKinoOptions = {}) => client({ gracePeriodMs: 0, ...options }),
    serve: (service: string, controllers: Type[] = [], options: KinoOptions = {}) =>
      cluster.app(service, {
        controllers: [...controllers, answers('ping', () => 'pong')],
        options: { gracePeriodMs: 0, ...options },
      }),
  });
}

/** A `describe` for each kind of network, each with a cluster. */
export function onNetworks(
  title: string,
  tests: (cluster: ReturnType<typeof useScriptedCluster>) => void,
  kinds: readonly (typeof NETWORKS)[number][] = NETWORKS,
) {
  // Outside the `describe`, so that the directories of a file all complete side by side.
  const clusters = kinds.map((kind) => [kind, useScriptedCluster(kind)] as const);
  describe.each(clusters)(`${title}, on %s`, (_, cluster) => {
    afterEach(() => stalls.splice(0).forEach((stall) => stall.open()));
    tests(cluster);
  });
}

/** The events of that name from now on. */
export function recorded<Name extends keyof KinoEvents>(
  source: { on(name: keyof KinoEvents, listener: any): unknown },
  name: Name,
) {
  const events: Parameters<KinoEvents[Name]>[0][] = [];
  source.on(name, (event: any) => events.push(event));
  return events;
}
