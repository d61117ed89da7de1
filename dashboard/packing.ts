import type { Layout, Point, Spacing } from './geometry.js';

const LANE_HEIGHT = 4;
const MIN_COLUMNS = 3;

/**
 * dagre makes edges straight at any cost in height. This keeps its order within each column, and
 * spreads the boxes over no more height than the fullest column needs.
 */
export function pack(layout: Layout, { box, rowGap }: Spacing): Layout {
  const boxes = new Set(layout.centres.values());
  const heightOf = (point: Point) => (boxes.has(point) ? box.height + rowGap : LANE_HEIGHT);
  const needOf = (column: Point[]) => column.reduce((sum, point) => sum + heightOf(point), 0);
  const columns = new Map<number, Point[]>();
  for (const point of [...boxes, ...[...layout.crossings.values()].flat()]) {
    columns.set(point.x, [...(columns.get(point.x) ?? []), point]);
  }
  const height = Math.max(0, ...Array.from(columns.values(), needOf));

  const moved = new Map<Point, Point>();
  for (const column of columns.values()) {
    const stretch = height / needOf(column);
    let top = 0;
    for (const point of column.toSorted((a, b) => a.y - b.y)) {
      const room = heightOf(point) * stretch;
      moved.set(point, { x: point.x, y: top + room / 2 });
      top += room;
    }
  }
  const move = (point: Point) => moved.get(point)!;
  return {
    width: layout.width,
    height,
    centres: new Map(Array.from(layout.centres, ([name, centre]) => [name, move(centre)])),
    crossings: new Map(Array.from(layout.crossings, ([key, points]) => [key, points.map(move)])),
  };
}

/**
 * Services that call each other in long chains or circles need more columns than a screen has. This
 * keeps their order from left to right in as many as fit, and lets edges pass behind boxes.
 */
export function fold(layout: Layout, { box, columnGap, rowGap, width }: Spacing): Layout {
  const [stepX, stepY] = [box.width + columnGap, box.height + 2 * rowGap];
  const columns = Math.max(MIN_COLUMNS, Math.floor((width + columnGap) / stepX));
  const rows = Math.ceil(layout.centres.size / columns);
  const ordered = [...layout.centres].toSorted(([, a], [, b]) => a.x - b.x || a.y - b.y);
  const centres = ordered.map(([name], index): [string, Point] => [
    name,
    { x: Math.floor(index / rows) * stepX + box.width / 2, y: ((index % rows) + 0.5) * stepY },
  ]);
  return {
    // Edges within a column bow out to its right.
    width: Math.ceil(centres.length / rows) * stepX - columnGap / 2,
    height: rows * stepY,
    centres: new Map(centres),
    crossings: new Map(),
  };
}
