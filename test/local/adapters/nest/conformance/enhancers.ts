import { Catch, Controller, Inject, Injectable, NotFoundException } from '@nestjs/common';
import { ParseIntPipe, Scope, ValidationPipe } from '@nestjs/common';
import { UseFilters, UseGuards, UseInterceptors, UsePipes } from '@nestjs/common';
import type { ArgumentsHost, CallHandler, ExecutionContext } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { CONTEXT, MessagePattern, Payload, RpcException } from '@nestjs/microservices';
import type { RequestContext } from '@nestjs/microservices';
import { IsInt } from 'class-validator';
import { map, of, throwError } from 'rxjs';
import { expect, it } from 'vitest';
import { closeLater } from '../../../../support/closing.js';
import { compile } from '../../../../support/cluster.js';
import { answering, hearing } from '../../../../support/handlers.js';
import { INTERNAL_ERROR, outcomeOf } from '../../../../support/replies.js';
import { ask } from '../../../../support/traffic.js';
import { failureOf, until } from '../../../../support/waiting.js';
import { NEST_HAS } from './nest-features.js';
import type { Transport } from './transport.js';

const FORBIDDEN = { status: 'error', message: 'Forbidden resource' };

const fail = (error: Error = new Error('private')): never => {
  throw error;
};

const admitsFriends = {
  canActivate(context: ExecutionContext) {
    const rpc = context.switchToRpc();
    return (
      context.getType() === 'rpc' && rpc.getData() === `friend of ${rpc.getContext().getPattern()}`
    );
  },
};

const doubling = {
  intercept: (_: ExecutionContext, next: CallHandler) => next.handle().pipe(map((n) => n * 2)),
};

class Count {
  @IsInt() count!: number;
}

@Controller()
class EnhancedController {
  @MessagePattern('guarded')
  @UseGuards(admitsFriends)
  guarded() {
    return 'welcome';
  }

  @MessagePattern('parsed')
  parsed(@Payload('n', ParseIntPipe) n: number) {
    return n + 1;
  }

  @MessagePattern('validated')
  @UsePipes(
    new ValidationPipe({
      transform: true,
      exceptionFactory: (errors) => new RpcException({ invalid: errors.map((e) => e.property) }),
    }),
  )
  validated(@Payload() count: Count) {
    return count instanceof Count;
  }

  @MessagePattern('doubled')
  @UseInterceptors(doubling)
  doubled() {
    return of(1, 2, 3);
  }

  @MessagePattern('cached')
  @UseInterceptors({ intercept: () => of('from the cache') })
  cached() {
    return fail();
  }

  @MessagePattern('reshaped')
  @UseFilters({ catch: (error: Error) => throwError(() => ({ reason: error.message })) })
  reshaped() {
    return fail(new Error('sold out'));
  }

  @MessagePattern('recovered')
  @UseFilters({ catch: () => of('fallback') })
  recovered() {
    return fail();
  }
}

/** As an app's HTTP filter does on an RPC call: there is no response to write to. */
@Catch()
class HttpFilter {
  catch(_: unknown, host: ArgumentsHost) {
    host.switchToHttp().getResponse().status(500);
  }
}

@Controller()
class FailingController {
  @MessagePattern('guard')
  @UseGuards({ canActivate: () => false })
  guard() {}

  @MessagePattern('pipe')
  @UsePipes({ transform: () => fail() })
  pipe(@Payload() _data: unknown) {}

  @MessagePattern('interceptor')
  @UseInterceptors({ intercept: () => fail() })
  interceptor() {}

  @MessagePattern('filtered')
  @UseFilters({ catch: () => throwError(() => 'kept') })
  filtered() {
    return fail();
  }
}

export function enhancers({ serve, start, createServer, clientOf }: Transport) {
  it('lets a guard read the data and the context, and refuse', async () => {
    const client = await serve(EnhancedController);
    expect(await ask(client, 'guarded', 'friend of guarded')).toBe('welcome');
    expect(await failureOf(ask(client, 'guarded', 'stranger'))).toEqual(FORBIDDEN);
  });

  it('lets a pipe transform and refuse', async () => {
    const client = await serve(EnhancedController);
    expect(await ask(client, 'parsed', { n: '41' })).toBe(42);
    expect(await failureOf(ask(client, 'parsed', { n: 'x' }))).toEqual(INTERNAL_ERROR);
    expect(await ask(client, 'validated', { count: 1 })).toBe(true);
    expect(await failureOf(ask(client, 'validated', {}))).toEqual({ invalid: ['count'] });
  });

  it('lets an interceptor map each value, or answer by itself', async () => {
    const client = await serve(EnhancedController);
    expect(await outcomeOf(client.send('doubled', {}))).toEqual({ values: [2, 4, 6] });
    expect(await outcomeOf(client.send('cached', {}))).toEqual({ values: ['from the cache'] });
  });

  it('lets a filter reshape an error, or turn it into a reply', async () => {
    const client = await serve(EnhancedController);
    expect(await failureOf(ask(client, 'reshaped'))).toEqual({ reason: 'sold out' });
    expect(await outcomeOf(client.send('recovered', {}))).toEqual({ values: ['fallback'] });
  });

  it.each(['send', 'emit'] as const)('applies global enhancers to %s, in order', async (method) => {
    const steps: string[] = [];
    const step = <T>(name: string, result: T) => (steps.push(name), result);
    const handler = method === 'send' ? answering : hearing;
    const { client } = await start({
      controllers: [handler('work', () => fail(step('handler', new Error())))],
      configure: (app) =>
        app
          .useGlobalGuards({ canActivate: () => step('guard', true) })
          .useGlobalInterceptors({ intercept: (_, next) => step('interceptor', next.handle()) })
          .useGlobalPipes({ transform: (value) => step('pipe', value) })
          .useGlobalFilters({ catch: () => step('filter', of(null)) }),
    });
    await outcomeOf(client[method]('work', {}));
    await until(() => steps.includes('filter'));
    expect([...new Set(steps)]).toEqual(['guard', 'interceptor', 'pipe', 'handler', 'filter']);
  });

  it('gives each request its own request-scoped providers', async () => {
    let instances = 0;
    @Injectable({ scope: Scope.REQUEST })
    class Visit {
      readonly number = ++instances;
      constructor(@Inject(CONTEXT) readonly request: RequestContext) {}
    }
    @Controller()
    class VisitController {
      constructor(readonly visit: Visit) {}

      @MessagePattern('visit')
      handle() {
        const { number, request } = this.visit;
        return [number, request.getPattern(), request.getData(), request.getContext().getPattern()];
      }
    }
    const { client } = await start({ controllers: [VisitController], providers: [Visit] });
    expect(await ask(client, 'visit', 'a')).toEqual([1, 'visit', 'a', 'visit']);
    expect(await ask(client, 'visit', 'b')).toEqual([2, 'visit', 'b', 'visit']);
  });

  it.each([
    { inheritAppConfig: true, outcome: { values: [], error: FORBIDDEN } },
    { inheritAppConfig: false, outcome: { values: [1] } },
  ])(
    'applies APP_GUARD in a hybrid app as inheritAppConfig: $inheritAppConfig says',
    async ({ inheritAppConfig, outcome }) => {
      const module = await compile({
        controllers: [answering('one', () => 1)],
        providers: [{ provide: APP_GUARD, useValue: { canActivate: () => false } }],
      });
      const app = closeLater(module.createNestApplication());
      const strategy = createServer();
      app.connectMicroservice({ strategy }, { inheritAppConfig });
      await (await app.init()).startAllMicroservices();
      expect(await outcomeOf((await clientOf(strategy)).send('one', {}))).toEqual(outcome);
    },
  );

  it('answers every failure although an inherited HTTP filter throws', async () => {
    const failures = {
      thrown: () => fail(),
      rejected: async () => fail(),
      http: () => fail(new NotFoundException()),
      rpc: () => fail(new RpcException('test')),
      stream: () => throwError(() => new Error('private')),
    };
    const failing = Object.entries(failures).map(([name, handle]) => answering(name, handle));
    const controllers = [...failing, FailingController, answering('one', () => 1)];
    const app = closeLater((await compile({ controllers })).createNestApplication());
    const strategy = createServer();
    app.useGlobalFilters(new HttpFilter());
    app.connectMicroservice({ strategy }, { inheritAppConfig: true });
    await (await app.init()).startAllMicroservices();
    const client = await clientOf(strategy);

    for (const pattern of [...Object.keys(failures), 'guard', 'pipe', 'interceptor']) {
      const failure = await failureOf(ask(client, pattern));
      const isInStream = pattern === 'stream' || pattern === 'interceptor';
      if (NEST_HAS.errorHiding || !isInStream)
        expect.soft(failure, pattern).toEqual(INTERNAL_ERROR);
    }
    expect(await failureOf(ask(client, 'filtered'))).toBe('kept');
    expect(await ask(client, 'one')).toBe(1);
  });
}
