import { NotFoundException } from '@nestjs/common';
import { RpcException, type ClientTCP } from '@nestjs/microservices';
import { concat, EMPTY, firstValueFrom, map, NEVER, of, Subject, take, throwError } from 'rxjs';
import { expect, it } from 'vitest';
import { answering } from '../../../../support/handlers.js';
import { INTERNAL_ERROR, outcomeOf } from '../../../../support/replies.js';
import { ask } from '../../../../support/traffic.js';
import { failureOf, until } from '../../../../support/waiting.js';
import { NEST_HAS } from './nest-features.js';
import type { Transport } from './transport.js';

const throwing = (error: unknown) => () => {
  throw error;
};

const REFUSED = { status: 'error', message: 'test' };

const VALUES: [string, () => unknown, unknown[]][] = [
  ['undefined', () => undefined, []],
  ['a promise of undefined', async () => undefined, []],
  ['EMPTY', () => EMPTY, []],
  ['null', () => null, [null]],
  ['0', () => 0, [0]],
  ['false', () => false, [false]],
  ['an empty string', () => '', ['']],
  ['an array', () => [1, 2], [[1, 2]]],
  ['an object that looks like a packet', () => ({ err: 1, id: 2 }), [{ err: 1, id: 2 }]],
  ['a promise of an Observable', async () => of(1, 2), [1, 2]],
  ['of(undefined, undefined)', () => of(undefined, undefined), [undefined]],
  ['of(1, undefined, null, 2)', () => of(1, undefined, null, 2), [1, undefined, null, 2]],
];

const ERRORS: [string, () => unknown, unknown][] = [
  ['throws an RpcException of a string', throwing(new RpcException('test')), REFUSED],
  ['rejects with an RpcException', () => Promise.reject(new RpcException('test')), REFUSED],
  ['streams an RpcException', () => throwError(() => new RpcException('test')), REFUSED],
  ['throws an RpcException of an object', throwing(new RpcException({ code: 1 })), { code: 1 }],
  ['throws an HttpException', throwing(new NotFoundException()), INTERNAL_ERROR],
  ['throws an Error', throwing(new Error('private')), INTERNAL_ERROR],
  ['throws a string', throwing('private'), INTERNAL_ERROR],
  ['streams an Error', () => throwError(() => new Error('private')), INTERNAL_ERROR],
];

export function replies({ serve, start, clientOf, Client }: Transport) {
  it.each(VALUES)('passes on %s', async (_, handle, values) => {
    const client = await serve(answering('reply', handle));
    expect(await outcomeOf(client.send('reply', {}))).toStrictEqual({ values });
  });

  it.each(ERRORS)('fails with plain data when the handler %s', async (_, handle, error) => {
    const client = await serve(answering('reply', handle));
    expect(await outcomeOf(client.send('reply', {}))).toStrictEqual({ values: [], error });
  });

  it.runIf(NEST_HAS.errorHiding)('hides an Error that is inside an RpcException', async () => {
    const client = await serve(answering('reply', throwing(new RpcException(new Error()))));
    expect(await outcomeOf(client.send('reply', {}))).toStrictEqual({
      values: [],
      error: INTERNAL_ERROR,
    });
  });

  it('gives the values that came before an error, and then the error', async () => {
    const failing = throwError(() => new RpcException('test'));
    const client = await serve(answering('reply', () => concat(of(1), failing)));
    expect(await outcomeOf(client.send('reply', {}))).toEqual({ values: [1], error: REFUSED });
  });

  it('gives each value as it is produced', async () => {
    const source = new Subject<number>();
    const client = await serve(answering('live', () => source));
    const seen: unknown[] = [];
    const outcome = outcomeOf(client.send('live', {}).pipe(map((value) => seen.push(value))));
    await until(() => source.observed);
    for (const value of [1, 2]) {
      source.next(value);
      await until(() => seen.includes(value));
    }
    source.complete();
    await outcome;
    expect(seen).toEqual([1, 2]);
  });

  it('lets a caller leave a stream that never ends', async () => {
    const client = await serve(answering('endless', () => concat(of(1, 2), NEVER)));
    expect(await outcomeOf(client.send('endless', {}).pipe(take(2)))).toEqual({ values: [1, 2] });
    expect(await firstValueFrom(client.send('endless', {}))).toBe(1);
  });

  it("honours a subclass's serializeError and serializeResponse", async () => {
    class WrappingClient extends (Client as typeof ClientTCP) {
      override serializeError = (error: object) => new RpcException(error);
      override serializeResponse = (response: unknown) => ({ wrapped: response });
    }
    const { server, client: standard } = await start({
      controllers: [
        answering('fail', throwing(new RpcException('test'))),
        answering('one', () => 1),
      ],
    });
    const wrapping = await clientOf(server, {}, WrappingClient);

    const error = await failureOf(ask(wrapping, 'fail'));
    expect(error).toBeInstanceOf(RpcException);
    expect(error.getError()).toEqual(REFUSED);
    expect(await ask(wrapping, 'one')).toEqual({ wrapped: 1 });
    expect(await failureOf(ask(standard, 'fail'))).not.toBeInstanceOf(RpcException);
  });
}
