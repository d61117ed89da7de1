import fc from 'fast-check';
import { expect, it } from 'vitest';
import { IdTable } from '../../../../lib/core/runtime/id-table.js';
import { SEEDED } from '../../../support/arbitraries.js';

it('a ledger holds what a Map would, however long its entries stay', () => {
  const step = fc.record({
    skip: fc.constantFrom(0, 0, 15, 2 ** 32),
    leaving: fc.array(fc.nat(40), { maxLength: 2 }),
  });
  fc.assert(
    fc.property(fc.array(step, { maxLength: 300, size: 'max' }), (steps) => {
      const ledger = new IdTable<{ id: number }>();
      const model = new Map<number, { id: number }>();
      const ids: number[] = [];
      for (const { skip, leaving } of steps) {
        const entry = { id: (ids.at(-1) ?? 0) + 1 + skip };
        ids.push(entry.id);
        ledger.add(entry);
        model.set(entry.id, entry);
        for (const id of leaving.map((age) => ids.at(-1 - age) ?? 0)) {
          ledger.delete(id);
          model.delete(id);
        }
      }
      expect(ledger.size).toBe(model.size);
      expect(ledger.values()).toEqual([...model.values()]);
      expect(ids.map((id) => ledger.get(id))).toEqual(ids.map((id) => model.get(id)));
    }),
    { ...SEEDED, numRuns: 200 },
  );
});
