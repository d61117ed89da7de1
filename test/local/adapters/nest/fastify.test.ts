import { Module, UnauthorizedException, type MiddlewareConsumer } from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { KinoHttpExceptionFilter, KinoModule } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { ask } from '../../../support/traffic.js';
import { builderOf, endpoint } from './apps.js';

@Module({})
class Doorman {
  configure(consumer: MiddlewareConsumer) {
    consumer
      .apply((request: any, _: unknown, next: () => void) => {
        if (!request.headers.authorization) throw new UnauthorizedException();
        next();
      })
      .forRoutes('/');
  }
}

it("answers under Fastify, for a handler's KinoError and a middleware's exception alike", async () => {
  const module = await builderOf({
    imports: [KinoModule.forRoot({ routeTimeoutMs: 0 }), Doorman],
    controllers: [endpoint((client) => ask(client, 'absent'))],
  }).compile();
  const app = closeLater(module.createNestApplication(new FastifyAdapter()));
  await app.useGlobalFilters(new KinoHttpExceptionFilter()).listen(0, '127.0.0.1');
  const get = async (headers: object) =>
    (await fetch(await app.getUrl(), { headers: { connection: 'close', ...headers } })).json();

  expect(await get({})).toEqual({ statusCode: 401, message: 'Unauthorized' });
  expect(await get({ authorization: 'me' })).toMatchObject({ statusCode: 503, code: 'NO_ROUTE' });
});
