import fc from 'fast-check';

const text = fc.string({ unit: 'grapheme' });
/** Any value that MessagePack carries unchanged. */
export const { value: richValue } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(
      fc.constantFrom(undefined, null, true, false),
      fc.double(),
      fc.maxSafeInteger(),
      fc.bigInt({ min: -(2n ** 200n), max: 2n ** 200n }),
      text,
      fc.date({ noInvalidDate: true }),
      fc.uint8Array().map((bytes) => Buffer.from(bytes)),
      fc.uint8Array(),
      fc.float64Array(),
      fc.bigInt64Array(),
    ),
    fc.array(tie('value')),
    fc.array(tie('value')).map((items) => new Set(items)),
    fc.array(fc.tuple(tie('value'), tie('value'))).map((entries) => new Map(entries)),
    fc.dictionary(
      fc.string().filter((key) => key !== '__proto__' && key !== 'constructor'),
      tie('value'),
      { noNullPrototype: true },
    ),
  ),
}));
