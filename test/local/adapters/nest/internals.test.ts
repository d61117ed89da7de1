import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import {
  Controller,
  Module,
  UseFilters,
  UseGuards,
  UseInterceptors,
  type NestInterceptor,
  type Type,
} from '@nestjs/common';
import { ModulesContainer, NestFactory } from '@nestjs/core';
import { ClientTCP, Ctx, EventPattern, MessagePattern } from '@nestjs/microservices';
import { Payload, Server, Transport } from '@nestjs/microservices';
import { lastValueFrom, of, type Observable } from 'rxjs';
import { describe, expect, it } from 'vitest';
import * as internals from '../../../../lib/adapters/nest/nest-internals.js';
import { closeLater } from '../../../support/closing.js';
import { compile } from '../../../support/cluster.js';
import { failureOf } from '../../../support/waiting.js';

const pipe = { transform: (value: unknown) => value };
const passThrough: NestInterceptor = { intercept: (_, next) => next.handle() };

@Controller()
class Sample {
  @MessagePattern('ask', { concurrency: 2 })
  ask(@Ctx() _context: unknown, @Payload('id', pipe) id: unknown) {
    return id;
  }

  @EventPattern<string>('tell', Transport.NATS)
  tell() {}

  @MessagePattern('intercepted')
  @UseInterceptors(passThrough)
  intercepted(data: unknown) {
    return data === 'stream' ? of(1) : 1;
  }

  plain() {}
}

/** A server that only collects its handlers. */
class Collector extends Server {
  listen = (ready: () => void) => ready();
  close() {}
  on() {}
  unwrap<T>() {
    return this as unknown as T;
  }
}

async function start(controller: Type = Sample) {
  const server = new Collector();
  const module = await compile({ controllers: [controller] });
  await closeLater(module.createNestMicroservice({ strategy: server })).listen();
  return { server, modules: module.get(ModulesContainer) };
}

describe("Nest's private part", () => {
  const { ask, tell, plain } = Sample.prototype;

  it('PATTERN_METADATA marks handlers', () => {
    expect([ask, tell, plain].map(internals.isHandler)).toEqual([true, true, false]);
  });

  it('TRANSPORT_METADATA has the transport of a handler', () => {
    expect([ask, tell].map(internals.transportOf)).toEqual([undefined, Transport.NATS]);
  });

  it('PATTERN_EXTRAS_METADATA is the object that a server gets', async () => {
    internals.addExtras(ask, { added: true });
    const { extras } = (await start()).server.getHandlerByPattern('ask')!;
    expect(extras).toEqual({ concurrency: 2, added: true });
    expect(extras).toBe(internals.extrasOf(ask));
  });

  it('PARAM_ARGS_METADATA, with RpcParamtype, describes the parameters', () => {
    const { PAYLOAD, CONTEXT } = internals.RpcParamtype;
    const parameters = internals.parametersOf(Sample, 'ask').toSorted((a, b) => a.index - b.index);
    expect(parameters).toMatchObject([
      { kind: CONTEXT, index: 0 },
      { kind: PAYLOAD, index: 1, data: 'id', pipes: [pipe] },
    ]);
  });

  it('CUSTOM_ROUTE_ARGS_METADATA has a factory run after the guards and before the pipes', async () => {
    const steps: unknown[] = [];
    @Controller()
    class Ordered {
      @MessagePattern('ordered')
      @UseGuards({ canActivate: () => steps.push('guard') > 0 })
      run(@Payload({ transform: () => steps.push('pipe') }) _: unknown, context?: unknown) {
        steps.push(context);
      }
    }
    internals.addHiddenContext(Ordered, 'run', 1, (context) => steps.push(`factory of ${context}`));
    const { server } = await start(Ordered);
    await server.getHandlerByPattern('ordered')!('data', 'context');
    expect(steps).toEqual(['guard', 'factory of context', 'pipe', 'context']);
  });

  it('RpcExceptionsHandler.handle sees what a filter will hide', async () => {
    const heard: unknown[] = [];
    const error = new Error('hidden');
    @Controller()
    class Filtered {
      @MessagePattern('filtered')
      @UseFilters({ catch: () => of('fine') })
      run() {
        throw error;
      }
    }
    internals.onErrorFiltered((...args) => heard.push(args));
    const { server } = await start(Filtered);
    const result = await server.getHandlerByPattern('filtered')!('data', 'context');
    expect([await lastValueFrom(result), heard]).toEqual(['fine', [[error, 'context']]]);
  });

  it("InvalidMessageException is what Nest's clients fail with", async () => {
    // The client refuses the call before it connects.
    const sending = new ClientTCP({}).send('ask', undefined);
    expect(await failureOf(lastValueFrom(sending))).toBeInstanceOf(
      internals.InvalidMessageException,
    );
  });

  it('getRpcTargetRegistry replays the attached servers', async () => {
    const { server, modules } = await start();
    expect(internals.serversOf(modules)).toEqual([server]);
  });

  it('Module.distance orders the lifecycle hooks', async () => {
    const steps: string[] = [];
    function moduleAt(name: string, distance?: number) {
      @Module({})
      class Placed {
        constructor(modules: ModulesContainer) {
          if (distance !== undefined) internals.setDistance(modules, Placed, distance);
        }
        onApplicationBootstrap = () => steps.push(`start ${name}`);
        onModuleDestroy = () => steps.push(`stop ${name}`);
      }
      return Placed;
    }
    const imports = [
      moduleAt('near', -1),
      moduleAt('plain'),
      moduleAt('far', Number.MAX_SAFE_INTEGER),
    ];
    await (await (await compile({ imports })).init()).close();
    expect(steps.join(', ')).toBe(
      'start far, start plain, start near, stop near, stop plain, stop far',
    );
  });

  it("a Module's providers, controllers and injectables hold all that has hooks", async () => {
    class Guard {
      canActivate = () => true;
    }
    @Controller()
    @UseGuards(Guard)
    class Guarded {}
    class Provider {}
    const module = await compile({ controllers: [Guarded], providers: [Provider] });
    const classes = internals
      .instancesOf(module.get(ModulesContainer))
      .map((each) => each.constructor);
    expect(classes).toEqual(expect.arrayContaining([Guard, Guarded, Provider]));
  });

  it('InitializeOnPreviewAllowlist has a module built in preview mode', async () => {
    @Module({ providers: [{ provide: 'listed', useFactory: () => 'built' }] })
    class Listed {}
    @Module({ imports: [Listed], providers: [{ provide: 'other', useFactory: () => 'built' }] })
    class Root {}
    internals.buildInPreview(Listed);
    const app = await NestFactory.createApplicationContext(Root, { preview: true, logger: false });
    expect([app.get('listed'), app.get('other')]).toEqual(['built', null]);
  });

  const { getHandlerObservableNotifier: notifierOf } = internals;
  // Every Nest that can wait for its handlers at shutdown has the notifier too.
  it.runIf(notifierOf ?? 'waitForHandlersInFlight' in Server.prototype)(
    'getHandlerObservableNotifier tells when a handler has returned an Observable',
    async () => {
      const { server } = await start();
      async function isToldOf(pattern: string, data: string) {
        const context = {};
        const result = await server.getHandlerByPattern(pattern)!(data, context);
        const notifier = notifierOf!(context);
        if (!notifier) return undefined;
        let isTold = false;
        notifier.subscribe(() => (isTold = true));
        await lastValueFrom(result as Observable<unknown>);
        return isTold;
      }
      expect(await isToldOf('intercepted', 'stream')).toBe(true);
      expect(await isToldOf('intercepted', 'value')).toBe(false);
      expect(await isToldOf('ask', 'value')).toBeUndefined();
    },
  );
});

it("keeps the use of Nest's private parts in one file", () => {
  const lib = join(import.meta.dirname, '../../../../lib');
  const isPrivate = /from '@nestjs\/[\w-]+\/|\.distance\b|\.getRpcTargetRegistry\b/;
  const users = readdirSync(lib, { recursive: true, encoding: 'utf8' }).filter((file) => {
    const source = file.endsWith('.ts') ? readFileSync(join(lib, file), 'utf8') : '';
    return source.includes("from '@nestjs/") && isPrivate.test(source);
  });
  expect(users).toEqual([join('adapters', 'nest', 'nest-internals.ts')]);
});
