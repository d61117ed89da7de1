import { Exclude } from 'class-transformer';
import { expect, it } from 'vitest';
import { answering } from '../../../../support/handlers.js';
import { ask } from '../../../../support/traffic.js';
import { failureOf } from '../../../../support/waiting.js';
import type { Transport } from './transport.js';

class User {
  name = 'ada';
  @Exclude() password = 'not filtered by a pattern call';
}

const SAME = Symbol('as it was sent');
const INHERITED_KEYS = '{"__proto__":{"isAdmin":true},"a":{"constructor":{"prototype":{"b":1}}}}';

const CASES: [string, unknown, unknown][] = [
  ['0', 0, SAME],
  ['false', false, SAME],
  ['an empty string', '', SAME],
  ['text beyond ASCII', 'größe 😀 \u0000 \u2028 \ud800 "\\', SAME],
  ['a megabyte of text', 'é'.repeat(500_000), SAME],
  ['text that looks deeply nested', '[{"\\'.repeat(1_000), SAME],
  ['nested data', { a: [1, { b: null }], c: {} }, SAME],
  ['a Date', { at: new Date(0) }, { at: '1970-01-01T00:00:00.000Z' }],
  ['a Buffer', Buffer.from([1, 255]), { type: 'Buffer', data: [1, 255] }],
  ['a typed array', new Uint8Array([1, 2]), { 0: 1, 1: 2 }],
  ['a Map and a Set', [new Map([[1, 2]]), new Set([1])], [{}, {}]],
  ['undefined and functions', { a: undefined, b: [undefined], c: () => 1 }, { b: [null] }],
  ['numbers that JSON lacks', [NaN, Infinity, -0], [null, null, 0]],
  ['an object with toJSON', { toJSON: () => 'short' }, 'short'],
  ['an Error', Object.assign(new Error('lost'), { code: 1 }), { code: 1 }],
  ['a class instance', new User(), { ...new User() }],
];

export function jsonPayloads({ serve }: Transport) {
  it.each(CASES)('carries %s as JSON does, both ways', async (_, sent, arrives) => {
    const expected = arrives === SAME ? sent : arrives;
    let received;
    const client = await serve(
      answering('swap', (data) => {
        received = data;
        return sent;
      }),
    );
    expect(await ask(client, 'swap', sent)).toStrictEqual(expected);
    expect(received).toStrictEqual(expected);
  });

  it('delivers __proto__ and constructor keys as plain data, polluting nothing', async () => {
    let received: any;
    const client = await serve(answering('echo', (data) => (received = data)));
    const reply = await ask(client, 'echo', JSON.parse(INHERITED_KEYS));

    for (const value of [received, reply]) {
      expect(JSON.stringify(value)).toBe(INHERITED_KEYS);
      expect(Object.getPrototypeOf(value)).toBe(Object.prototype);
      expect(value.isAdmin).toBeUndefined();
    }
    expect(Object.keys(Object.prototype)).toEqual([]);
  });

  it('fails the one call whose data JSON cannot carry', async () => {
    const client = await serve(answering('echo', (data) => data));
    expect((await failureOf(ask(client, 'echo', { n: 1n }))).message).toContain('BigInt');
    expect(await ask(client, 'echo', 1)).toBe(1);
  });
}
