import { Graph, layout } from '@dagrejs/dagre';
import type { TrafficView } from '../lib/tools/dashboard/view.js';
import { edgeKey, type Layout, type Point, type Size, type Spacing } from './geometry.js';
import { inLanes } from './lanes.js';
import { fold, pack } from './packing.js';

/** Layout takes seconds on a dense graph, so only the busiest edges shape it. All are drawn. */
const MAX_SHAPING_EDGES = 120;
const MAX_ROWS = 14;
const MAX_LOOSE_HEIGHT = 400;
/** A narrower window scrolls. */
const MIN_WIDTH = 850;

/** Up to this many edges, a graph of few services gives each a lane of its own. */
const MAX_LANES = 40;
/** A graph runs from left to right if it then shrinks no further than this. */
const COMFORTABLE_SCALE = 0.85;

export const FEW_SERVICES = 12;
/** Below this scale names cannot be read. */
export const MIN_SCALE = 0.7;

/** Senders come before their receivers. Services without traffic are in rows below. */
export function arrange(
  names: string[],
  traffic: readonly TrafficView[],
  spacing: Spacing,
): Layout {
  const { box, rowGap } = spacing;
  const hasLanes = names.length <= FEW_SERVICES && traffic.length <= MAX_LANES;
  const edges = traffic.filter(({ from, to }) => hasLanes || from !== to);
  const linked = names.filter((name) => edges.some(({ from, to }) => from === name || to === name));
  const flow = (hasLanes && linked.length > 0 ? smallFlow : largeFlow)(linked, edges, spacing);

  const apart = names.filter((name) => !linked.includes(name));
  const [stepX, stepY] = [box.width + rowGap, box.height + rowGap];
  const fitting = Math.floor((Math.max(flow.width, spacing.width) + rowGap) / stepX);
  const columns = Math.max(1, Math.min(apart.length, fitting));
  const top = flow.height && apart.length ? flow.height + 2 * rowGap : flow.height;
  const centres = new Map(flow.centres);
  for (const [index, name] of apart.entries()) {
    const [column, row] = [index % columns, Math.floor(index / columns)];
    centres.set(name, { x: column * stepX + box.width / 2, y: top + row * stepY + box.height / 2 });
  }
  const width = Math.max(flow.width, columns * stepX - rowGap);
  return { ...flow, centres, width, height: top + Math.ceil(apart.length / columns) * stepY };
}

/** From left to right, or from top to bottom if that fits the window better. */
function smallFlow(
  names: string[],
  edges: TrafficView[],
  { box, width, height = Infinity }: Spacing,
): Layout {
  const right = inLanes(names, edges, box, 'right');
  if (right.width * COMFORTABLE_SCALE <= width) return right;
  const down = inLanes(names, edges, box, 'down');
  if (down.height > height && right.width * MIN_SCALE <= width) return right;
  return down.width < right.width ? down : right;
}

function largeFlow(names: string[], edges: TrafficView[], spacing: Spacing): Layout {
  const shaping = edges
    .toSorted((a, b) => b.perSecond - a.perSecond)
    .slice(0, MAX_SHAPING_EDGES)
    .toSorted((a, b) => edgeKey(a).localeCompare(edgeKey(b)));
  let flow = inColumns(names, shaping, spacing, new Map());
  const shifts = shiftsFor(flow, shaping);
  if (shifts.size > 0) flow = inColumns(names, shaping, spacing, shifts);
  if (flow.width * MIN_SCALE > Math.max(spacing.width, MIN_WIDTH)) return fold(flow, spacing);
  return flow.height > MAX_LOOSE_HEIGHT ? pack(flow, spacing) : flow;
}

/** By how many columns to move the last receivers of a column that is too tall, as behind a gateway. */
function shiftsFor({ centres }: Layout, edges: TrafficView[]): Map<string, number> {
  const rows = new Map<number, number>();
  const shifts = new Map<string, number>();
  const sends = (name: string) => Number(edges.some(({ from }) => from === name));
  for (const [name, { x }] of [...centres].toSorted(([a], [b]) => sends(b) - sends(a))) {
    const row = rows.get(x) ?? 0;
    rows.set(x, row + 1);
    if (row >= MAX_ROWS && !sends(name)) shifts.set(name, Math.floor(row / MAX_ROWS));
  }
  return shifts;
}

function inColumns(
  names: string[],
  edges: TrafficView[],
  { box, columnGap, rowGap }: Spacing,
  shifts: Map<string, number>,
): Layout {
  if (names.length === 0) return { width: 0, height: 0, centres: new Map(), crossings: new Map() };
  // dagre keeps its nodes in plain objects, where a name such as `__proto__` would be lost.
  const id = (name: string) => `n${names.indexOf(name)}`;
  const graph = new Graph();
  graph.setGraph({ rankdir: 'LR', ranksep: columnGap, nodesep: rowGap, edgesep: 3 });
  for (const name of names) graph.setNode(id(name), { ...box });
  for (const { from, to } of edges) {
    graph.setEdge(id(from), id(to), { minlen: 1 + (shifts.get(to) ?? 0) });
  }
  layout(graph);
  // An edge's points are its ends, and between them a gap and a column in turn.
  const crossingsOf = ({ from, to }: TrafficView) =>
    (graph.edge(id(from), id(to)).points as Point[]).slice(1, -1).filter((_, index) => index % 2);
  const { width, height } = graph.graph() as Size;
  return {
    width,
    height,
    centres: new Map(names.map((name) => [name, graph.node(id(name)) as Point])),
    crossings: new Map(edges.map((edge) => [edgeKey(edge), crossingsOf(edge)])),
  };
}
