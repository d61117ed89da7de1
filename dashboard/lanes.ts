import { Graph, layout } from '@dagrejs/dagre';
import type { TrafficView } from '../lib/tools/dashboard/view.js';
import { edgeKey, type Layout, type Point, type Shape, type Size } from './geometry.js';

/** The room that each edge gets for its rate. */
export const LABEL: Size = { width: 56, height: 18 };
const ARROW = 7;
const GAP = { boxes: 24, lanes: 10, ranks: 44 };
/** How far the edge of a service that calls itself stands out, with its rate. */
const LOOP = { right: 34, down: 72 };

export type Direction = 'right' | 'down';

/** A position along the direction of flow, and across it. One set of rules then serves both directions. */
interface Place {
  readonly along: number;
  readonly across: number;
}

/** A stretch in which an edge runs straight: where it meets a box, passes a row of boxes, or has its rate. */
interface Stretch extends Place {
  readonly length: number;
}

/**
 * Lays out a small graph so that every edge has a lane of its own, which passes no box and holds its
 * rate. dagre puts boxes and labels in alternate ranks, and edges bend only between those.
 */
export function inLanes(
  names: readonly string[],
  traffic: readonly TrafficView[],
  box: Size,
  direction: Direction,
): Layout {
  const axes = new Axes(direction);
  const edges = traffic.toSorted((a, b) => edgeKey(a).localeCompare(edgeKey(b)));
  const between = edges.filter(({ from, to }) => from !== to);
  const loopOf = (name: string) =>
    edges.some(({ from, to }) => from === name && to === name) ? LOOP[direction] : 0;
  const [boxSize, labelSize] = [axes.sizeOf(box), axes.sizeOf(LABEL)];

  // dagre keeps its nodes in plain objects, where a name such as `__proto__` would be lost.
  const id = (name: string) => `n${names.indexOf(name)}`;
  const graph = new Graph();
  graph.setGraph({ rankdir: 'TB', ranksep: GAP.ranks, nodesep: GAP.boxes, edgesep: GAP.lanes });
  for (const name of names) {
    graph.setNode(id(name), { width: boxSize.across + loopOf(name), height: boxSize.along });
  }
  for (const { from, to } of between) {
    const label = { width: labelSize.across, height: labelSize.along, labelpos: 'c' };
    graph.setEdge(id(from), id(to), label);
  }
  layout(graph);

  const placeOf = ({ x, y }: Point): Place => ({ along: y, across: x });
  const centreOf = (name: string): Place => {
    const { along, across } = placeOf(graph.node(id(name)) as Point);
    return { along, across: across - loopOf(name) / 2 };
  };
  const lanes = between.map((edge) => {
    const { points, ...label } = graph.edge(id(edge.from), id(edge.to)) as Point & {
      points: Point[];
    };
    // An edge's points are its ends, and between them a rank of labels and one of boxes in turn.
    const stretches = points.slice(1, -1).map((point, index): Stretch => ({
      ...placeOf(point),
      length: index % 2 ? boxSize.along : labelSize.along,
    }));
    return { edge, stretches, spot: placeOf(label) };
  });

  /** Where the lane whose nearest stretch is `next` meets a box. Lanes on one side are spread out in order. */
  const portOf = (name: string, next: Stretch): Stretch => {
    const centre = centreOf(name);
    const neighbours = lanes
      .flatMap(({ edge, stretches }) =>
        edge.from === name ? stretches[0]! : edge.to === name ? stretches.at(-1)! : [],
      )
      .filter(({ along }) => along > centre.along === next.along > centre.along)
      .toSorted((a, b) => a.across - b.across);
    const share = (neighbours.indexOf(next) + 1) / (neighbours.length + 1) - 0.5;
    return {
      along: centre.along + (Math.sign(next.along - centre.along) * boxSize.along) / 2,
      across: centre.across + share * boxSize.across,
      length: 0,
    };
  };

  const shapes = new Map<string, Shape>();
  for (const { edge, stretches, spot } of lanes) {
    const ends = [portOf(edge.from, stretches[0]!), portOf(edge.to, stretches.at(-1)!)] as const;
    const path = laneThrough(ends[0], stretches, ends[1], axes);
    shapes.set(edgeKey(edge), { ...path, spots: [axes.pointOf(spot)] });
  }
  for (const edge of edges.filter(({ from, to }) => from === to)) {
    const { along, across } = centreOf(edge.from);
    const side = { along, across: across + boxSize.across / 2 };
    shapes.set(edgeKey(edge), loopAt(side, LOOP[direction] - labelSize.across / 2, axes));
  }
  const { width: across, height: along } = graph.graph() as Size;
  const corner = axes.pointOf({ along, across });
  const centres = new Map(names.map((name) => [name, axes.pointOf(centreOf(name))]));
  return { width: corner.x, height: corner.y, centres, crossings: new Map(), shapes };
}

class Axes {
  constructor(private readonly direction: Direction) {}

  sizeOf({ width, height }: Size): Place {
    const isRight = this.direction === 'right';
    return isRight ? { along: width, across: height } : { along: height, across: width };
  }

  pointOf({ along, across }: Place): Point {
    return this.direction === 'right' ? { x: along, y: across } : { x: across, y: along };
  }

  /** A point as an SVG path spells it. */
  at(along: number, across: number): string {
    const { x, y } = this.pointOf({ along, across });
    return `${x.toFixed(1)},${y.toFixed(1)}`;
  }
}

function laneThrough(start: Place, stretches: readonly Stretch[], tip: Place, axes: Axes) {
  const way = Math.sign(tip.along - start.along);
  const base = tip.along - way * ARROW;
  let last = start;
  let line = `M${axes.at(start.along, start.across)}`;
  for (const { along, across, length } of [...stretches, { ...tip, along: base, length: 0 }]) {
    const entry = along - (way * length) / 2;
    const middle = (last.along + entry) / 2;
    line += `C${axes.at(middle, last.across)} ${axes.at(middle, across)} ${axes.at(entry, across)}`;
    last = { along: entry + way * length, across };
    line += `L${axes.at(last.along, across)}`;
  }
  const corners = [axes.at(base, tip.across - 4.5), axes.at(base, tip.across + 4.5)];
  return { line, arrow: `M${axes.at(tip.along, tip.across)}L${corners.join('L')}z` };
}

/** An edge that leaves the side of a box, reaches out to its rate, and returns. */
function loopAt({ along, across }: Place, reach: number, axes: Axes): Shape {
  const [out, back] = [along - 18, along + 18];
  const [far, base] = [across + (4 * reach) / 3, across + ARROW];
  const curve = `C${axes.at(out, far)} ${axes.at(back, far)} ${axes.at(back, base)}`;
  return {
    line: `M${axes.at(out, across)}${curve}`,
    arrow: `M${axes.at(back, across)}L${axes.at(back - 4.5, base)}L${axes.at(back + 4.5, base)}z`,
    spots: [axes.pointOf({ along, across: across + reach })],
  };
}
