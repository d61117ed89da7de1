import { expect, it } from 'vitest';
import { Reader, Writer } from '../../../../lib/core/link/bytes.js';
import { readPayload, writePayload } from '../../../../lib/core/link/records.js';
import { Codecs } from '../../../../lib/core/message/codecs.js';
import { flatten } from '../../../../lib/adapters/classes/flatten.js';
import { revive } from '../../../../lib/adapters/classes/revive.js';

const custom = { name: 'own', encode: (value: any) => Buffer.from(value), decode: String };
const codecs = new Codecs(custom, { flatten, revive });
const encode = (value: unknown, codec: string) =>
  codecs.encode(value, { route: 'a', codec, maxBytes: 2 ** 24 });
const nested = (depth: number): unknown => (depth === 0 ? '"]]\\' : [nested(depth - 1)]);

it.each(['msgpack', 'own'])(
  'keeps no more than twice its size alive for a payload in %s',
  (codec) => {
    const values = [200_000, 3, 5_000, 3, 2_000_000, 4_000, 70_000].map((size) => 'é'.repeat(size));
    const sent = values.map((value) => encode(value, codec));
    const out = new Writer();
    for (const payload of sent) writePayload(out, payload);
    const input = new Reader(out.take());
    for (const payloads of [sent, sent.map(() => readPayload(input, 2 ** 24))]) {
      expect(payloads.map((payload) => codecs.decode(payload, 'a'))).toEqual(values);
      for (const { body, size } of payloads)
        expect(typeof body === 'string' ? body.length : body.buffer.byteLength).toBeLessThanOrEqual(
          2 * size,
        );
    }
  },
);

it('runs toJSON once, with its key', () => {
  const keys: string[] = [];
  const toJSON = (key: string) => keys.push(key);
  encode({ text: 'x'.repeat(600), price: { toJSON }, list: [{ toJSON }] }, 'json');
  expect(keys).toEqual(['price', '0']);
});

it('holds what a toJSON returns to the limit of depth', () => {
  const withDepth = (depth: number) => ({
    text: '['.repeat(600),
    deep: { toJSON: () => nested(depth - 1) },
  });
  expect(encode(withDepth(256), 'json').size).toBeGreaterThan(600);
  expect(() => encode(withDepth(257), 'json')).toThrow('nested deeper than 256');
});
