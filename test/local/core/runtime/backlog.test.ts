import fc from 'fast-check';
import { expect, it } from 'vitest';
import { Backlog } from '../../../../lib/core/runtime/backlog.js';
import { SEEDED } from '../../../support/arbitraries.js';

it('a backlog keeps the order of what has not been dropped', () => {
  const step = fc.oneof(fc.constantFrom('push', 'push', 'shift'), fc.constant('push'), fc.nat());
  fc.assert(
    fc.property(fc.array(step, { maxLength: 200, size: 'max' }), (steps) => {
      const backlog = new Backlog<number>();
      const model: number[] = [];
      for (const [item, action] of steps.entries()) {
        if (action === 'push') backlog.push(model[model.push(item) - 1]);
        else if (action === 'shift') expect(backlog.shift()).toBe(model.shift());
        else if (model.length > 0) backlog.drop(model.splice(action % model.length, 1)[0]);
        expect(backlog.size).toBe(model.length);
      }
      expect(backlog.takeAll()).toEqual(model);
    }),
    { ...SEEDED, numRuns: 200 },
  );
});
