import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { arrange, MIN_SCALE } from '../../dashboard/layout.js';
import { range } from '../support/traffic.js';

const spacing = { box: { width: 160, height: 26 }, columnGap: 84, rowGap: 9, width: 1200 };
const names = range(50).map((index) => `service-${index}`);
const name = fc.constantFrom(...names);
const pairs = fc.uniqueArray(fc.tuple(name, name), {
  maxLength: 300,
  size: 'max',
  selector: String,
});

describe('the dashboard’s layout', () => {
  it('gives each of fifty services its own place in the frame, whoever calls whom', () => {
    fc.assert(
      fc.property(pairs, (ends) => {
        const traffic = ends.map(([from, to]) => ({
          from,
          to,
          perSecond: 1,
          failuresPerSecond: 0,
          isBlocked: false,
        }));
        const { centres, width, height } = arrange(names, traffic, spacing);
        const places = names.map((service) => centres.get(service)!);

        expect(width * MIN_SCALE).toBeLessThanOrEqual(spacing.width);
        expect(
          places.filter(({ x, y }) => !(x >= 80 && x <= width - 80 && y >= 13 && y <= height - 13)),
        ).toEqual([]);
        expect(
          places.filter((a) =>
            places.some((b) => a !== b && Math.abs(a.x - b.x) < 160 && Math.abs(a.y - b.y) < 26),
          ),
        ).toEqual([]);
      }),
      { numRuns: 12 },
    );
  });
});
