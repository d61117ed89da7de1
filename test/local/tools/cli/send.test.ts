import { RpcException } from '@nestjs/microservices';
import { create, KinoMessage } from 'nestjs-kino';
import { concat, of, throwError } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { answers, handles, Stall } from '../../../support/scripted.js';
import { Charge, Order, Receipt } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';
import { answering } from '../../../support/handlers.js';
import { fileWith, printed, useNetwork, utf16 } from './kino.js';

@KinoMessage('order', { version: 2 })
class OrderV2 {}

const { kino, launch, serve } = useNetwork();
const failed = (stderr: string) => ({ code: 1, stdout: '', stderr: `kino: ${stderr}\n` });

describe('kino send', () => {
  it('takes an object pattern in any order of keys', async () => {
    await serve(
      'math',
      answering({ role: 'math', cmd: 'sum' }, ([a, b]) => a + b),
    );
    expect(await kino(['send', '{"role": "math", "cmd": "sum"}', '[1, 2]'])).toEqual(
      printed('3\n'),
    );
  });

  it('finds the only version of an identity, and names the choices among several', async () => {
    await serve(
      'old',
      handles(Order, ({ id }) => `old ${id}`),
    );
    expect(await kino(['send', 'order', '{"id":7}'])).toEqual(printed('"old 7"\n'));
    await serve(
      'new',
      handles(OrderV2, () => 'new'),
    );
    expect(await kino(['send', 'order'])).toEqual(
      failed('AMBIGUOUS_ROUTE: "order" could be order@1 or order@2. Name one of them.'),
    );
    expect(await kino(['send', 'order@2'])).toEqual(printed('"new"\n'));
  });

  it('says what there is in place of an unknown route', async () => {
    await serve(
      'users',
      answers('users.find', () => 1),
      answers('stock', () => 1, { partition: 'eu' }),
    );
    expect(await kino(['send', 'find'])).toEqual(
      failed('NO_ROUTE: No handler for "find". Did you mean "users.find"?'),
    );
    expect(await kino(['send', 'stock'])).toEqual(
      failed('NO_ROUTE: No handler for "stock". It is handled by "users" with --partition eu.'),
    );
  });

  it('waits for a handler when asked to', async () => {
    const witness = await serve('witness');
    const sending = kino(['send', 'late', '--wait', '20s']);
    await until(() => witness.client.nodes().length === 2);
    await serve(
      'late',
      answers('late', () => 'here'),
    );
    expect(await sending).toEqual(printed('"here"\n'));
  });

  it('passes its flags on as call options', async () => {
    const who = (name: string) =>
      answers('who', (_, context) => [name, context.getMetadata()], { partition: 'eu' });
    await serve('a', who('a1'));
    const { id } = await serve('a', who('a2'));
    await serve('b', who('b'));
    const send = ['send', 'who', '--partition', 'eu'];
    expect(await kino(send)).toEqual(
      failed(
        'AMBIGUOUS_ROUTE: Several services handle "who#eu": "a", "b". Choose one with --to, or give the handlers the option "eventsOnly" or "shared".',
      ),
    );
    expect(await kino([...send, '--to', 'b', '--key', 'k', '-m', 'user=a=b', '-m', 'x='])).toEqual(
      printed('["b",{"user":"a=b","x":""}]\n'),
    );
    expect(await kino([...send, '--node', id])).toEqual(printed('["a2",null]\n'));
  });

  it('gives up at --timeout, with the failure as JSON for a script', async () => {
    const stall = new Stall();
    const { id } = await serve('slow', answers('slow', stall.script));
    const { code, stderr } = await kino(['send', 'slow', '--timeout', '0.5s', '--json']);
    stall.open();
    expect(code).toBe(1);
    expect(JSON.parse(stderr).error).toEqual({
      code: 'TIMEOUT',
      message: 'No response to "slow" within --timeout (500).',
      route: 'slow',
      node: id,
      mayHaveRun: true,
    });
  });

  it('prints the message that ends a flow', async () => {
    await serve(
      'orders',
      handles(Order, ({ id }) => create(Charge, { id })),
    );
    await serve(
      'payments',
      handles(Charge, ({ id }) => create(Receipt, { id })),
    );
    expect(
      await kino(['send', 'order', '{"id":3}', '--expect', 'declined@2,receipt', '--with-type']),
    ).toEqual(printed('{"type":"receipt@1","value":{"id":3}}\n'));
  });

  it('prints what MessagePack carries and JSON lacks', async () => {
    const reply = ({ id }: Order) => ({
      id,
      at: new Date(0),
      bytes: Buffer.from('kino'),
      floats: new Float32Array([0.5]),
      names: new Map([['a', new Set([1n])]]),
      pairs: new Map([[1, NaN]]),
    });
    await serve('orders', handles(Order, reply));
    expect(JSON.parse((await kino(['send', 'order', '{"id":9007199254740993}'])).stdout)).toEqual({
      id: '9007199254740993',
      at: '1970-01-01T00:00:00.000Z',
      bytes: 'a2lubw==',
      floats: [0.5],
      names: { a: ['1'] },
      pairs: [[1, 'NaN']],
    });
  });

  it('prints a stream a value a line, and then its failure', async () => {
    const error = throwError(() => new RpcException({ message: 'Out of stock', sku: 7 }));
    const { id } = await serve(
      'stock',
      answers('list', () => concat(of({ n: 1 }, null, 'x\u009by'), error)),
    );
    expect(await kino(['send', 'list'])).toEqual({
      code: 1,
      stdout: '{"n":1}\nnull\n"x\\u009by"\n',
      stderr:
        `kino: HANDLER_FAILED: The handler of "list" on ${id} failed: Out of stock\n` +
        'details: {"message":"Out of stock","sku":7}\n',
    });
  });

  it('ends quietly, and ends the stream, when its reader closes the pipe', async () => {
    let hasEnded = false;
    async function* count() {
      try {
        for (let n = 0; ; n++) yield n;
      } finally {
        hasEnded = true;
      }
    }
    await serve('counter', answers('count', count));
    const { child, output, ended } = launch(['send', 'count']);
    await until(() => output.stdout.includes('\n1000\n'));
    child.stdout!.destroy();
    expect(await ended).toMatchObject({ code: 0, stderr: '' });
    await until(() => hasEnded);
  });
});

describe('a payload', () => {
  it('comes from a file or standard input, as editors and shells save it', async () => {
    await serve(
      'echo',
      answers('echo', (data) => data),
    );
    const json = '{\r\n  // a note\r\n  "name": "Zoë",\r\n}';
    const results = await Promise.all([
      kino(['send', 'echo', '--file', fileWith(utf16(json))]),
      kino(['send', 'echo', `@${fileWith(`\ufeff${json}`)}`]),
      kino(['send', 'echo'], { input: json }),
    ]);
    for (const result of results) expect(result).toEqual(printed('{"name":"Zoë"}\n'));
  });

  it.each([
    [
      '{\n  "a": 1\n  "b": 2\n}',
      'In standard input, line 3, column 3, at `"b": 2`: comma expected.',
    ],
    [
      Buffer.from('"Zoë"', 'latin1'),
      'In standard input, line 1, column 4, at `\ufffd"`: not UTF-8 text; save it as UTF-8.',
    ],
    [
      '[9007199254740993]',
      'In standard input, line 1, column 2, at `9007199254740993]`: it would arrive as 9007199254740992; put it in quotes.',
    ],
    ['\n', 'Expected JSON, but standard input is empty.'],
  ])('is refused with the place and the cause: %#', async (input, message) => {
    await serve(
      'echo',
      answers('echo', (data) => data),
    );
    expect(await kino(['send', 'echo', '-'], { input })).toEqual(failed(message));
  });
});
