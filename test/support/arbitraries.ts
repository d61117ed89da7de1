import fc from 'fast-check';

/** Fixed, so that a run can be repeated. `RUNS=100000` searches for longer. */
export const SEEDED = { seed: 20_261_231, numRuns: Number(process.env.RUNS ?? 500) };

const edit = fc.record({
  at: fc.nat(),
  remove: fc.nat(3),
  insert: fc.array(fc.oneof(fc.nat(12), fc.nat(255), fc.constant(0xff)), { maxLength: 9 }),
});

/** Valid bytes with a few edits, which get further into a parser than random ones. */
export function mutated(valid: fc.Arbitrary<Buffer>) {
  return fc.tuple(valid, fc.array(edit, { minLength: 1, maxLength: 3 })).map(([bytes, edits]) =>
    edits.reduce((before, { at, remove, insert }) => {
      const start = at % (before.length + 1);
      const parts = [
        before.subarray(0, start),
        Buffer.from(insert),
        before.subarray(start + remove),
      ];
      return Buffer.concat(parts);
    }, bytes),
  );
}
