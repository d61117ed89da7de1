import type { TrafficView } from '../lib/tools/dashboard/view.js';
import { edgeKey, type Layout, type Point, type Shape, type Size } from './geometry.js';

const ARROW = 7;

export interface Placement {
  readonly layout: Layout;
  readonly box: Size;
}

/** An edge's own lane, or else a curve between the columns of its ends. */
export function shapeOf(
  edge: TrafficView,
  { layout, box }: Placement,
  isOnlyInput: boolean,
): Shape {
  const lane = layout.shapes?.get(edgeKey(edge));
  if (lane) return lane;
  const [from, to] = [layout.centres.get(edge.from)!, layout.centres.get(edge.to)!];
  if (from === to) {
    const [x, y] = [from.x + box.width / 2 - 34, from.y - box.height / 2];
    const line = `M${x},${y}c0,-20 20,-20 20,${-ARROW + 1}`;
    return { line, arrow: `M${x + 20},${y}l-4,${-ARROW}h8z`, spots: [{ x: x - 26, y: y - 11 }] };
  }
  if (from.x === to.x) {
    const x = from.x + box.width / 2;
    const line = `M${x},${from.y}C${x + 44},${from.y} ${x + 44},${to.y} ${x + ARROW - 1},${to.y}`;
    const spots = [{ x: x + 34, y: (from.y + to.y) / 2 }];
    return { line, arrow: `M${x},${to.y}l${ARROW},-4.5v9z`, spots };
  }
  const way = to.x > from.x ? 1 : -1;
  const half = (way * box.width) / 2;
  // An edge that runs back is set lower, clear of the one that runs forth.
  const drop = way < 0 ? box.height / 4 : 0;
  const tip = { x: to.x - half, y: to.y + drop };
  let at = { x: from.x + half, y: from.y + drop };
  let line = `M${at.x},${at.y}`;
  const spots: Point[] = [];
  const curveTo = (next: Point): void => {
    const middle = (at.x + next.x) / 2;
    line += `C${middle},${at.y} ${middle},${next.y} ${next.x},${next.y}`;
    spots.unshift({ x: middle, y: (at.y + next.y) / 2 });
  };
  for (const { x, y } of layout.crossings.get(edgeKey(edge)) ?? []) {
    curveTo({ x: x - half, y });
    at = { x: x + half, y };
    line += `H${at.x}`;
  }
  curveTo({ x: tip.x - way * (ARROW - 1), y: tip.y });
  // The middle of a steep curve is lost among its neighbours.
  if (isOnlyInput && Math.abs(at.y - tip.y) > 60) spots.unshift({ x: tip.x - way * 34, y: tip.y });
  return { line, arrow: `M${tip.x},${tip.y}l${-way * ARROW},-4.5v9z`, spots };
}
