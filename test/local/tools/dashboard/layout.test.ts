import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { edgeKey, type Shape } from '../../../../dashboard/geometry.js';
import { LABEL } from '../../../../dashboard/lanes.js';
import { arrange, MIN_SCALE } from '../../../../dashboard/layout.js';
import { range } from '../../../support/traffic.js';

const spacing = { box: { width: 160, height: 26 }, columnGap: 84, rowGap: 9, width: 1200 };
const names = range(50).map((index) => `service-${index}`);
const name = fc.constantFrom(...names);
const pairs = fc.uniqueArray(fc.tuple(name, name), {
  maxLength: 300,
  size: 'max',
  selector: String,
});

const edgeBetween = ([from, to]: [string, string]) => ({
  from,
  to,
  perSecond: 1,
  failuresPerSecond: 0,
  isBlocked: false,
  hasFailed: false,
});

describe('the dashboard’s layout', () => {
  it('gives each of fifty services its own place in the frame, whoever calls whom', () => {
    fc.assert(
      fc.property(pairs, (ends) => {
        const traffic = ends.map(edgeBetween);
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

  it.each([300, 1800])(
    'gives each edge of a few services a spot for its rate, in %i px',
    (width) => {
      const few = names.slice(0, 8);
      const end = fc.constantFrom(...few);
      const box = { width: 172, height: 56 };
      fc.assert(
        fc.property(
          fc.uniqueArray(fc.tuple(end, end), { maxLength: 40, size: 'max', selector: String }),
          (ends) => {
            const traffic = ends.map(edgeBetween);
            const { centres, shapes = new Map() } = arrange(few, traffic, {
              ...spacing,
              box,
              width,
            });
            const lanes: Shape[] = traffic.map((edge) => shapes.get(edgeKey(edge)));
            const parts = [
              ...Array.from(centres.values(), (centre) => ({ ...centre, ...box })),
              ...lanes.map(({ spots }) => ({ ...spots[0]!, ...LABEL })),
            ];
            const overlapping = parts.filter((a) =>
              parts.some(
                (b) =>
                  a !== b &&
                  2 * Math.abs(a.x - b.x) < a.width + b.width &&
                  2 * Math.abs(a.y - b.y) < a.height + b.height,
              ),
            );

            expect(overlapping).toEqual([]);
            expect(JSON.stringify(lanes)).not.toMatch(/NaN|null/);
          },
        ),
        { numRuns: 40 },
      );
    },
  );
});
