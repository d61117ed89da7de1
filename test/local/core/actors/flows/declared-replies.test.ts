import 'reflect-metadata';
import { Controller, StandardSchemaValidationPipe, ValidationPipe } from '@nestjs/common';
import type { PipeTransform, Type } from '@nestjs/common';
import { Payload, RpcException } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { instanceToPlain } from 'class-transformer';
import { create, Expects, hasHttpStatus, KinoMessage, KinoModule } from 'nestjs-kino';
import { KinoRpcExceptionFilter, MessageHandler, Returns, routeOf } from 'nestjs-kino';
import { TestNetwork } from 'nestjs-kino/testing';
import { lastValueFrom, toArray } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { z } from 'zod';
import { workers } from '../../../features/threads/press.js';
import { startBridge, useNetwork } from '../../../features/relay/networks.js';
import {
  AskQuote,
  GetCents,
  Price,
  Quote,
  Quotes,
  SoldOut,
} from '../../../../fixtures/workers/quotes.module.js';
import { closeLater } from '../../../../support/closing.js';
import { startApp } from '../../../../support/cluster.js';
import { failureOf } from '../../../../support/waiting.js';

const [near, far] = [useNetwork('near'), useNetwork('far')];
const lamp = create(AskQuote, { sku: 'lamp' });
const quote = create(Quote, { cents: 900 });

async function inMemory(controller: Type = Quotes, ...pipes: PipeTransform[]) {
  const network = closeLater(new TestNetwork());
  const imports = [KinoModule.forRoot({ service: 'quotes' })];
  await network.start(Test.createTestingModule({ imports, controllers: [controller] }), {
    configure: (app) => app.useGlobalPipes(...pipes).useGlobalFilters(new KinoRpcExceptionFilter()),
  });
  return { network, client: network.client() };
}

describe('a declared reply', () => {
  it.each([
    ['in a TestNetwork', async () => (await inMemory()).client],
    [
      'across a bridge',
      async () => {
        await far.app('quotes', [Quotes]);
        await startBridge(far, near, [AskQuote, GetCents]);
        return (await near.app('web')).client;
      },
    ],
    [
      'from a thread',
      async () => {
        const options = near.side({ service: 'quotes' });
        return closeLater(await startApp({ options, imports: [workers('quotes')] })).client;
      },
    ],
  ])('arrives with no expect %s', async (_, start) => {
    const client = await start();
    await client.waitForRoutes([AskQuote, GetCents]);
    expect(await client.request(lamp)).toStrictEqual(quote);
    expect(await client.request(create(AskQuote, { sku: 'rug' }))).toBeInstanceOf(SoldOut);
    expect(await client.request(create(GetCents, lamp))).toBe(900);
    expect(await lastValueFrom(client.send(lamp).pipe(toArray()))).toStrictEqual([quote]);
  });

  it('is the one value of a stream', async () => {
    const { hub, client } = await near.app('quotes', [Quotes]);
    const values: unknown[] = [];
    for await (const value of hub.stream(lamp)) values.push(value);
    for await (const value of client.stream(lamp)) values.push(value);
    expect(values).toStrictEqual([quote, quote]);
  });

  it('gives way to an explicit expect', async () => {
    const { client } = await inMemory();
    expect(await client.request(lamp as object, { expect: Price })).toBeInstanceOf(Price);
  });

  it('is inherited, unless the subclass declares its own', async () => {
    @KinoMessage('quotes.heir')
    class Heir extends AskQuote {}
    @KinoMessage('quotes.rebel')
    class Rebel extends Returns<Price>().withBase(AskQuote) {}
    @KinoMessage('quotes.eager')
    class Eager extends Expects(Quote) {}
    const { network, client } = await inMemory();
    for (const type of [Heir, Rebel, Eager]) await network.stub(type, () => create(Price, lamp));
    expect(await client.request(new Heir())).toBeInstanceOf(Quote);
    expect(await client.request(new Rebel())).toBeInstanceOf(Price);
    expect(await client.request(new Eager())).toBeInstanceOf(Quote);
  });

  it.each([true, false])(
    'adds no field, and passes a strict ValidationPipe with transform: %s',
    async (transform) => {
      const pipe = new ValidationPipe({ transform, whitelist: true, forbidNonWhitelisted: true });
      const { client } = await inMemory(Quotes, pipe);
      expect(Reflect.ownKeys(lamp)).toEqual(['sku']);
      expect(instanceToPlain(lamp)).toEqual({ sku: 'lamp' });
      expect(await client.request(create(GetCents, lamp))).toBe(900);
      const { details } = await failureOf(client.request(create(AskQuote, { sku: 1 as never })));
      expect(details.response.message).toEqual(['sku must be a string']);
    },
  );

  it('says what is wrong with a declaration', async () => {
    expect(() => Expects(undefined as never)).toThrow('Expects(() => [Receipt])');
    expect(() => Reflect.apply(Expects, undefined, [])).toThrow('one or more message classes');
    expect(() => Expects(Date)).toThrow('Date is not a message class');
    expect(() => Returns().withBase(undefined as never)).toThrow('must be a class');

    @KinoMessage('quotes.late')
    class Late extends Expects(() => [Date]) {}
    const { client } = await inMemory();
    await expect(client.request(new Late())).rejects.toThrow('Date is not a message class');
    await expect(lastValueFrom(client.send(new Late()))).rejects.toThrow('Date is not');
  });
});

describe("Nest's Standard Schema pipe", () => {
  const schema = z.object({ sku: z.string().trim().min(1), at: z.date() });

  @KinoMessage('quotes.describe')
  class Describe extends Returns<string>() {
    sku!: string;
    at!: Date;
  }

  @Controller()
  class Describer {
    @MessageHandler(Describe)
    describe(@Payload({ schema }) message: Describe) {
      return `${message.constructor.name} of ${message.sku} at ${message.at.getTime()}`;
    }
  }

  it("gives a typed handler an instance of zod's output, or its caller a 400", async () => {
    const { client } = await inMemory(Describer, new StandardSchemaValidationPipe());
    const ask = (sku: string) => client.request(create(Describe, { sku, at: new Date(5) }));
    expect(await ask(' lamp ')).toBe('Describe of lamp at 5');
    const { details } = await failureOf(ask(' '));
    expect(hasHttpStatus(details) && details.statusCode).toBe(400);
    expect(details.response.message).toEqual([expect.stringMatching(/^sku: /)]);
  });
});

describe('hasHttpStatus', () => {
  it("knows an RpcException's status, after a request and after a send", async () => {
    const { network, client } = await inMemory();
    await network.stub('gone', () => Promise.reject(new RpcException({ statusCode: 410 })));
    await network.stub(Quote, () => Promise.reject(new RpcException({ statusCode: 409 })));
    expect(hasHttpStatus(await failureOf(lastValueFrom(client.send('gone', {}))))).toBe(true);
    expect(hasHttpStatus((await failureOf(client.request(quote))).details)).toBe(true);
  });

  it.each([undefined, null, 404, { status: 'error' }, { statusCode: '404' }, { statusCode: 7 }])(
    'is false for %j',
    (details) => expect(hasHttpStatus(details)).toBe(false),
  );
});

it('routeOf gives the identity and the version of a message class', () => {
  @KinoMessage('@acme/quote', { version: 2 })
  class Scoped extends Quote {}
  expect(routeOf(AskQuote)).toEqual({ identity: 'quotes.ask', version: '1' });
  expect(routeOf(Scoped)).toEqual({ identity: '@acme/quote', version: '2' });
  expect(() => routeOf(Date)).toThrow('Date is not a message class');
});
