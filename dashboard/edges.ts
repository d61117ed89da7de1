import type { TrafficView } from '../lib/dashboard/view.js';
import { classes, svg } from './dom.js';
import { failureShare, isFailing, rate, serviceName } from './format.js';
import { edgeKey, type Layout, type Point, type Size } from './layout.js';

/** Up to this many edges each have a label. Beyond it, those in trouble and the busiest few do. */
const FEW = 16;
const BUSIEST = 6;
const ARROW = 7;

export interface Drawing {
  readonly layout: Layout;
  readonly box: Size;
  /** The service whose edges stand out. */
  readonly focus: string | undefined;
}

/** The lines, and the labels that go over them. */
export function drawEdges(traffic: readonly TrafficView[], drawing: Drawing) {
  const { focus } = drawing;
  const isNear = ({ from, to }: TrafficView) => focus === undefined || [from, to].includes(focus);
  const isInTrouble = (edge: TrafficView) => edge.isBlocked || isFailing(edge);
  const weight = (edge: TrafficView) => 2 * Number(isNear(edge)) + Number(isInTrouble(edge));
  const ranked = traffic.toSorted((a, b) => weight(b) - weight(a) || b.perSecond - a.perSecond);
  const isFew = traffic.filter(isNear).length <= FEW;
  const busiest = Math.max(1, ...traffic.map(({ perSecond }) => perSecond));
  const taken: Point[] = [];
  const isFree = ({ x, y }: Point) =>
    taken.every((other) => Math.abs(other.x - x) > 52 || Math.abs(other.y - y) > 19);
  const lines: Element[] = [];
  const labels: Element[] = [];

  for (const [rank, edge] of ranked.entries()) {
    const { line, arrow, spots } = shapeOf(edge, drawing);
    const tone = toneOf(edge);
    const width = 1 + (traffic.length > FEW ? 3 : 4) * Math.sqrt(edge.perSecond / busiest);
    const ends = `${serviceName(edge.from)} → ${serviceName(edge.to)}`;
    lines.unshift(
      svg(
        'g',
        { class: classes('edge', tone, !isNear(edge) && 'faded') },
        svg('title', {}, `${ends}: ${rate(edge.perSecond)}, ${failureShare(edge)} failed`),
        svg('path', { class: 'line', d: line, 'stroke-width': width.toFixed(1) }),
        svg('path', { class: 'arrow', d: arrow }),
      ),
    );
    const isWorthy = isFew || focus !== undefined || isInTrouble(edge) || rank < BUSIEST;
    const spot = isNear(edge) && tone !== 'idle' && isWorthy && spots.find(isFree);
    if (!spot) continue;
    taken.push(spot);
    labels.push(labelAt(spot, rate(edge.perSecond), tone));
  }
  return { lines, labels };
}

function toneOf(edge: TrafficView): string {
  if (edge.isBlocked) return 'blocked';
  if (isFailing(edge)) return 'failing';
  return edge.perSecond > 0 ? 'flowing' : 'idle';
}

function labelAt({ x, y }: Point, text: string, tone: string): Element {
  const width = 12 + text.length * 6;
  return svg(
    'g',
    { class: `edge-label ${tone}`, transform: `translate(${x} ${y})` },
    svg('rect', { x: -width / 2, y: -9, width, height: 18, rx: 9 }),
    svg('text', {}, text),
  );
}

function shapeOf(edge: TrafficView, { layout, box }: Drawing) {
  const [from, to] = [layout.centres.get(edge.from)!, layout.centres.get(edge.to)!];
  if (from === to) {
    const [x, y] = [from.x + box.width / 2 - 34, from.y - box.height / 2];
    const line = `M${x},${y}c0,-20 20,-20 20,${-ARROW + 1}`;
    return { line, arrow: `M${x + 20},${y}l-4,${-ARROW}h8z`, spots: [{ x: x - 26, y: y - 11 }] };
  }
  const way = to.x >= from.x ? 1 : -1;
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
  return { line, arrow: `M${tip.x},${tip.y}l${-way * ARROW},-4.5v9z`, spots };
}
