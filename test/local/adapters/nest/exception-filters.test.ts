import { ConflictException, HttpException, NotFoundException } from '@nestjs/common';
import { Catch, ValidationPipe, type ArgumentsHost, type Type } from '@nestjs/common';
import { APP_FILTER, BaseExceptionFilter } from '@nestjs/core';
import { RpcException } from '@nestjs/microservices';
import { IsInt } from 'class-validator';
import { create, KinoError, KinoHttpExceptionFilter, KinoMessage } from 'nestjs-kino';
import { KinoRpcExceptionFilter, type ClientKino, type KinoOptions } from 'nestjs-kino';
import type { TestNetwork } from 'nestjs-kino/testing';
import { lastValueFrom } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { handling } from '../../../support/handlers.js';
import { logs } from '../../../support/logs.js';
import { Charge, Order, Receipt } from '../../../support/traffic.js';
import { failureOf, latch } from '../../../support/waiting.js';
import { endpoint, newNetwork, startHybrid, startService } from './apps.js';

@KinoMessage('buy')
class Buy {
  @IsInt() amount!: number;
}

const throwing = (error: unknown) => () => Promise.reject(error);

const APPS = {
  pure: (network: TestNetwork, service: string, controllers: Type[]) =>
    startService(network, service, controllers, {
      configure: (app) =>
        app.useGlobalPipes(new ValidationPipe()).useGlobalFilters(new KinoRpcExceptionFilter()),
    }),
  hybrid: (network: TestNetwork, service: string, controllers: Type[]) =>
    startHybrid({
      options: network.options({ service }),
      controllers,
      configure: (app) =>
        app
          .useGlobalPipes(new ValidationPipe())
          .useGlobalFilters(new KinoRpcExceptionFilter(), new KinoHttpExceptionFilter()),
    }),
};

const CALLS = {
  send: (client: ClientKino, message: object) => lastValueFrom(client.send(message)),
  request: (client: ClientKino, message: object) => client.request(message),
};

async function startGateway(options: KinoOptions, respond: Parameters<typeof endpoint>[0]) {
  const providers = [{ provide: APP_FILTER, useClass: KinoHttpExceptionFilter }];
  return (await startHybrid({ options, providers, controllers: [endpoint(respond)] })).http;
}

/** The whole answer, so that any address, node id or stack in it would show. */
const refusal = (statusCode: number, message: string, code: string, mayHaveRun: boolean) => ({
  status: statusCode,
  body: { statusCode, message, code, mayHaveRun },
});
const notFound = (message: string) => ({
  status: 404,
  body: { statusCode: 404, error: 'Not Found', message },
});

describe.each([
  ['send', 'pure'],
  ['send', 'hybrid'],
  ['request', 'pure'],
  ['request', 'hybrid'],
] as const)('a gateway that uses %s, before a %s app', (verb, kind) => {
  const call = CALLS[verb];

  async function shop(handle: (client: ClientKino) => unknown, options: KinoOptions = {}) {
    const network = newNetwork();
    const { client } = await APPS[kind](network, 'shop', [
      handling(Buy, (): unknown => handle(client)),
    ]);
    const http = await startGateway(network.options(options), (own, body) =>
      call(own, create(Buy, body)),
    );
    return { network, buy: (amount: unknown = 1) => http('/', { amount }) };
  }

  it.each([
    [new NotFoundException('No such item'), notFound('No such item')],
    [new ConflictException({ left: 2 }), { status: 409, body: { left: 2 } }],
    [
      new HttpException('Pay up', 402),
      { status: 402, body: { statusCode: 402, message: 'Pay up' } },
    ],
    [
      new RpcException({ statusCode: 410, message: 'Sold' }),
      { status: 410, body: { statusCode: 410, message: 'Sold' } },
    ],
  ])('answers with the status and body of %s', async (exception, answer) => {
    const { buy } = await shop(throwing(exception));
    expect(await buy()).toEqual(answer);
  });

  it("answers 400 with a ValidationPipe's field errors", async () => {
    const { buy } = await shop(() => ({}));
    expect(await buy('many')).toEqual({
      status: 400,
      body: {
        statusCode: 400,
        error: 'Bad Request',
        message: ['amount must be an integer number'],
      },
    });
  });

  it('answers 500 to any other error, and leaves its text in the log', async () => {
    const { buy } = await shop(throwing(new Error('No database at 10.0.0.7')));
    expect(await buy()).toEqual(
      verb === 'send'
        ? { status: 500, body: { statusCode: 500, message: 'Internal server error' } }
        : refusal(500, 'Internal Server Error', 'HANDLER_FAILED', true),
    );
    expect(logs.join('\n')).toContain('No database at 10.0.0.7');
  });

  it("passes on a nested call's HttpException, and its KinoError", async () => {
    const { network, buy } = await shop((client) => call(client, new Charge()));
    const remove = await network.stub(Charge, throwing(new NotFoundException('No card')));
    expect(await buy()).toEqual(notFound('No card'));
    await remove();
    expect(await buy()).toEqual(refusal(502, 'Bad Gateway', 'NO_ROUTE', true));
  });

  it('answers 413 to a message that is too large', async () => {
    const { buy } = await shop(() => ({}), { maxMessageBytes: 1000 });
    expect(await buy('9'.repeat(2000))).toEqual(
      refusal(413, 'Payload Too Large', 'TOO_LARGE', false),
    );
  });

  it('answers 400 to a message that cannot be encoded', async () => {
    const { buy } = await shop(() => ({}));
    const tooDeep = JSON.parse('['.repeat(300) + ']'.repeat(300));
    expect(await buy(tooDeep)).toEqual(refusal(400, 'Bad Request', 'BAD_MESSAGE', false));
  });

  it('answers 500 when it is the reply that is too large', async () => {
    const { buy } = await shop(() => 'x'.repeat(2000), { maxMessageBytes: 1000 });
    expect(await buy()).toEqual(refusal(500, 'Internal Server Error', 'TOO_LARGE', true));
  });

  it('answers 504 at the deadline', async () => {
    const { open, opened } = latch();
    const { buy } = await shop(() => opened, { timeoutMs: 50 });
    expect(await buy().finally(open)).toEqual(refusal(504, 'Gateway Timeout', 'TIMEOUT', true));
  });

  it('answers 502 when the service crashes, and logs which node it was', async () => {
    const { network, buy } = await shop(() => network.crash('shop'));
    expect(await buy()).toEqual(refusal(502, 'Bad Gateway', 'PEER_LOST', true));
    expect(logs).toContainEqual(expect.stringMatching(/^error: PEER_LOST: .*shop-/));
  });
});

describe.each(['NO_ROUTE', 'UNAVAILABLE', 'OVERLOADED', 'PEER_LOST', 'CLOSED'] as const)(
  '%s',
  (code) => {
    it.each([
      [503, 'Service Unavailable', false],
      [502, 'Bad Gateway', true],
    ])('is a %i %s when mayHaveRun is %s', async (status, text, mayHaveRun) => {
      const error = new KinoError(code, 'shop-1 at 10.0.0.7:7400', { node: 'shop-1', mayHaveRun });
      const http = await startGateway({}, throwing(error));
      expect(await http()).toEqual(refusal(status, text, code, mayHaveRun));
    });
  },
);

it('answers 503 while no step can run, and 502 once the first has run', async () => {
  const network = newNetwork();
  const http = await startGateway(network.options(), (client) =>
    client.request(new Charge(), { expect: Receipt }),
  );
  expect(await http()).toEqual(refusal(503, 'Service Unavailable', 'NO_ROUTE', false));
  let charges = 0;
  await network.stub(Charge, () => (charges++, new Order()));
  expect(await http()).toEqual(refusal(502, 'Bad Gateway', 'NO_ROUTE', true));
  expect(charges).toBe(1);
});

it("answers 502 when a handler's own filter passes on a nested call that did not run", async () => {
  const network = newNetwork();
  const nested = { status: 'error', code: 'NO_ROUTE', message: 'No handler', mayHaveRun: false };
  await startService(network, 'orders', [handling(Order, throwing(new RpcException(nested)))]);
  const http = await startGateway(network.options(), (client) => client.request(new Order()));
  expect(await http()).toEqual(refusal(502, 'Bad Gateway', 'NO_ROUTE', true));
});

it('answers with the HttpException of a later step of a flow', async () => {
  const network = newNetwork();
  await network.stub(Order, () => new Charge());
  await APPS.pure(network, 'payments', [
    handling(Charge, throwing(new NotFoundException('No card'))),
  ]);
  const http = await startGateway(network.options(), (client) =>
    client.request(new Order(), { expect: Receipt }),
  );
  expect(await http()).toEqual(notFound('No card'));
});

it("leaves a gateway's own errors as Nest answers them", async () => {
  const http = await startGateway({}, throwing(new Error('secret')));
  expect(await http()).toEqual({
    status: 500,
    body: { statusCode: 500, message: 'Internal server error' },
  });
  expect(await http('/nowhere')).toEqual(notFound('Cannot GET /nowhere'));
});

it('tells a caller that the handler ran, though its nested call did not', async () => {
  const network = newNetwork();
  const { client } = await APPS.pure(network, 'orders', [
    handling(Order, () => client.request(new Charge())),
  ]);
  expect(await failureOf(CALLS.send(network.client(), new Order()))).toMatchObject({
    status: 'error',
    code: 'NO_ROUTE',
    route: 'charge@1',
    mayHaveRun: true,
  });
});

it("leaves an RpcException in Nest's own shape", async () => {
  const network = newNetwork();
  await APPS.pure(network, 'orders', [handling(Order, throwing(new RpcException('no')))]);
  expect(await failureOf(CALLS.send(network.client(), new Order()))).toEqual({
    status: 'error',
    message: 'no',
  });
});

describe('beside a filter that catches everything', () => {
  /** Has the two filters in the order that Nest asks for, with the one that catches everything first. */
  async function startReporting(filter: Type, error: unknown) {
    const reported: unknown[] = [];
    @Catch()
    class Reporter extends BaseExceptionFilter {
      override catch(exception: unknown, host: ArgumentsHost) {
        reported.push(exception);
        if (host.getType() === 'http') super.catch(exception, host);
      }
    }
    const { http, client } = await startHybrid({
      options: {},
      providers: [Reporter, filter].map((useClass) => ({ provide: APP_FILTER, useClass })),
      controllers: [handling(Order, throwing(error)), endpoint(throwing(error))],
    });
    return { reported, http, send: () => failureOf(CALLS.send(client, new Order())) };
  }

  describe.each([KinoRpcExceptionFilter, KinoHttpExceptionFilter])('$name', (filter) => {
    it("leaves it the app's own errors, of messages and of HTTP", async () => {
      const bug = new Error('A bug');
      const { reported, http, send } = await startReporting(filter, bug);
      expect(await send()).toEqual({ status: 'error', message: 'Internal server error' });
      expect(await http()).toMatchObject({ status: 500 });
      expect(reported).toEqual([bug, bug]);
    });

    it.each([
      [new NotFoundException(), { statusCode: 404 }, 404],
      [new KinoError('TIMEOUT', 'Late'), { code: 'TIMEOUT' }, 504],
      [new RpcException('no'), { message: 'no' }, 500],
    ])('still carries %s', async (error, carried, status) => {
      const { reported, http, send } = await startReporting(filter, error);
      expect(await send()).toMatchObject(carried);
      expect(reported).toEqual([]);
      expect(await http()).toMatchObject({ status });
    });
  });
});

it("can be extended with a decorator that, like Sentry's, gives its wrapper a name", async () => {
  const reported: unknown[] = [];
  const Reported: MethodDecorator = (_target, _key, descriptor: PropertyDescriptor) => {
    const method = descriptor.value;
    descriptor.value = function (exception: unknown, host: ArgumentsHost) {
      reported.push(exception);
      return method.call(this, exception, host);
    };
    Object.defineProperty(descriptor.value, 'name', { value: method.name, enumerable: true });
  };
  @Catch()
  class ReportingFilter extends KinoRpcExceptionFilter {
    @Reported
    override catch(exception: unknown, host: ArgumentsHost) {
      return super.catch(exception, host);
    }
  }
  const error = new KinoError('TIMEOUT', 'Late');
  const { client } = await startHybrid({
    options: {},
    providers: [{ provide: APP_FILTER, useClass: ReportingFilter }],
    controllers: [handling(Order, throwing(error))],
  });
  expect(await failureOf(CALLS.send(client, new Order()))).toMatchObject({ code: 'TIMEOUT' });
  expect(reported).toEqual([error]);
});
