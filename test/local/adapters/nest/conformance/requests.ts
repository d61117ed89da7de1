import { Controller } from '@nestjs/common';
import { Ctx, MessagePattern, Payload, Transport as Builtin } from '@nestjs/microservices';
import type { KinoContext } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { answering } from '../../../../support/handlers.js';
import { outcomeOf } from '../../../../support/replies.js';
import { ask } from '../../../../support/traffic.js';
import { failureOf, latch } from '../../../../support/waiting.js';
import { MathController } from './math.js';
import type { Transport } from './transport.js';

export function requests({ serve, start, clientOf, isKino }: Transport) {
  const NO_HANDLER = isKino
    ? expect.objectContaining({ name: 'KinoError', code: 'NO_ROUTE', mayHaveRun: false })
    : 'There is no matching message handler defined in the remote service.';
  const impatient = isKino ? { routeTimeoutMs: 100 } : {};

  it.each([{ cmd: 'sum' }, { cmd: 'asyncSum' }, { cmd: 'streamSum' }, 'math.sum'])(
    'answers %j with one value',
    async (pattern) => {
      const client = await serve(MathController);
      expect(await outcomeOf(client.send(pattern, [1, 2, 3, 4, 5]))).toEqual({ values: [15] });
    },
  );

  it('streams the values of an Observable in order', async () => {
    const client = await serve(MathController);
    const values = [1, 2, 3, 4, 5];
    expect(await outcomeOf(client.send('math.each', values))).toEqual({ values });
  });

  it('keeps concurrent calls apart', async () => {
    const client = await serve(MathController);
    const tens = (from: number) => Array.from({ length: 10 }, (_, index) => from + index);
    const sums = tens(0).map((decade) => ask(client, 'math.sum', tens(decade * 10 + 1)));
    expect(await Promise.all(sums)).toEqual([55, 155, 255, 355, 455, 555, 655, 755, 855, 955]);
  });

  it('gives replies that come out of order to the right callers', async () => {
    const slow = latch();
    const client = await serve(
      answering('echo', async (name) => (name === 'slow' ? slow.opened.then(() => name) : name)),
    );
    const first = ask(client, 'echo', 'slow');
    expect(await ask(client, 'echo', 'fast')).toBe('fast');
    slow.open();
    expect(await first).toBe('slow');
  });

  it('keeps the calls of several clients apart, while one closes and rejoins', async () => {
    const { server } = await start({ controllers: [MathController] });
    const clients = [await clientOf(server), await clientOf(server), await clientOf(server)];
    const round = () => Promise.all(clients.map((each, i) => ask(each, 'math.sum', [1, i])));
    expect(await round()).toEqual([1, 2, 3]);
    const closing = clients[0]!.close();
    expect(await ask(clients[1]!, 'math.sum', [1, 1])).toBe(2);
    await closing;
    expect(await round()).toEqual([1, 2, 3]);
  });

  it('fails a call that nothing handles, and takes the next', async () => {
    const { server } = await start({ controllers: [MathController] });
    const client = await clientOf(server, impatient);
    await client.connect();
    expect(await failureOf(ask(client, 'unknown'))).toEqual(NO_HANDLER);
    expect(await ask(client, 'math.sum', [1, 2])).toBe(3);
  });

  it('leaves out a handler that is meant for another transport', async () => {
    @Controller()
    class KafkaController {
      @MessagePattern('kafka', Builtin.KAFKA)
      handle() {
        return 'handled';
      }
    }
    const { server } = await start({ controllers: [KafkaController] });
    const client = await clientOf(server, impatient);
    await client.connect();
    expect(await failureOf(ask(client, 'kafka'))).toEqual(NO_HANDLER);
  });

  it('sends nothing until it is subscribed to, and again for each subscription', async () => {
    let runs = 0;
    const client = await serve(answering('count', () => ++runs));
    const counting = client.send('count', {});
    expect(await ask(client, 'count')).toBe(1);
    expect(await outcomeOf(counting)).toEqual({ values: [2] });
    expect(await outcomeOf(counting)).toEqual({ values: [3] });
  });

  it.each([
    { declared: { b: 1, a: 'x' }, sent: { a: 'x', b: 1 }, seen: '{"a":"x","b":1}' },
    { declared: { a: { d: 1, c: 2 } }, sent: { a: { c: 2, d: 1 } }, seen: '{"a":{"c":2,"d":1}}' },
    { declared: 1, sent: '1', seen: '1' },
    { declared: '7', sent: 7, seen: '7' },
    { declared: '1.0', sent: '1.0', seen: '1.0' },
    { declared: 'größe/😀 @1', sent: 'größe/😀 @1', seen: 'größe/😀 @1' },
    { declared: { b: 1, a: 2 }, sent: '{"a":2,"b":1}', seen: '{"a":2,"b":1}' },
  ])('takes $sent for the pattern $declared', async ({ declared, sent, seen }) => {
    const client = await serve(answering(declared, (_, context) => context.getPattern()));
    expect(await ask(client, sent)).toBe(seen);
  });

  it('binds a handler to each pattern of an array', async () => {
    const client = await serve(answering(['a', 'b'], (_, context) => context.getPattern()));
    expect([await ask(client, 'a'), await ask(client, 'b')]).toEqual(['a', 'b']);
  });

  it('lets the last of two handlers of a pattern win', async () => {
    const client = await serve(
      answering('who', () => 'first'),
      answering('who', () => 'last'),
    );
    expect([await ask(client, 'who'), await ask(client, 'who')]).toEqual(['last', 'last']);
  });

  it('fills in @Payload, one of its fields and @Ctx wherever they stand', async () => {
    @Controller()
    class ParameterController {
      @MessagePattern('parameters')
      handle(@Ctx() context: KinoContext, @Payload('id') id: number, @Payload() all: object) {
        return { pattern: context.getPattern(), id, all };
      }
    }
    const client = await serve(ParameterController);
    expect(await ask(client, 'parameters', { id: 7, name: 'x' })).toEqual({
      pattern: 'parameters',
      id: 7,
      all: { id: 7, name: 'x' },
    });
  });

  it.each([
    [null, 1],
    [undefined, 1],
    ['math.sum', null],
    ['math.sum', undefined],
  ])('refuses the pattern %s with the data %s', async (pattern, data) => {
    const client = await serve(MathController);
    for (const call of [client.send(pattern, data), client.emit(pattern, data)]) {
      expect((await outcomeOf(call)).error).toMatchObject({
        message: 'The invalid data or message pattern (undefined/null)',
      });
    }
  });
}
