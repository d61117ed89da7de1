import type { TrafficView } from '../lib/tools/dashboard/view.js';
import { classes, svg } from './dom.js';
import { shapeOf, type Placement } from './edge-shape.js';
import { amount, failureShare, queueText, rate, serviceName } from './format.js';
import { edgeKey, type Point } from './geometry.js';

/** Where edges have no lanes, up to this many each have a label. Beyond it, those in trouble and the busiest few do. */
const FEW = 16;
const BUSIEST = 6;

export interface Drawing extends Placement {
  /** The service whose edges stand out. */
  readonly focus: string | undefined;
}

/** The lines, and the labels that go over them. */
export function drawEdges(traffic: readonly TrafficView[], drawing: Drawing) {
  const { focus, layout, box } = drawing;
  const isNear = ({ from, to }: TrafficView) => focus === undefined || [from, to].includes(focus);
  const isInTrouble = (edge: TrafficView) => edge.isBlocked || toneOf(edge) === 'failing';
  const weight = (edge: TrafficView) => 2 * Number(isNear(edge)) + Number(isInTrouble(edge));
  const ranked = traffic.toSorted((a, b) => weight(b) - weight(a) || b.perSecond - a.perSecond);
  const isFew = traffic.filter(isNear).length <= FEW;
  // A trickle is thin even if it is all that there is.
  const busiest = Math.max(50, ...traffic.map(({ perSecond }) => perSecond));
  const taken: Point[] = [];
  // A label may cover a box only while boxes are faded.
  const boxes = focus === undefined ? [...layout.centres.values()] : [];
  const isFree = ({ x, y }: Point) =>
    boxes.every(
      (at) => Math.abs(at.x - x) > box.width / 2 || Math.abs(at.y - y) > box.height / 2 + 8,
    ) && taken.every((other) => Math.abs(other.x - x) > 52 || Math.abs(other.y - y) > 19);
  const lines: Element[] = [];
  const labels: Element[] = [];

  for (const [rank, edge] of ranked.entries()) {
    const isOnlyInput = traffic.every((other) => other === edge || other.to !== edge.to);
    const { line, arrow, spots } = shapeOf(edge, drawing, isOnlyInput);
    const tone = toneOf(edge);
    const width = (edge.isBlocked ? 2 : 1) + 3.5 * Math.sqrt(edge.perSecond / busiest);
    const ends = `${serviceName(edge.from)} → ${serviceName(edge.to)}`;
    lines.unshift(
      svg(
        'g',
        { class: classes('edge', tone, !isNear(edge) && 'faded'), 'data-key': edgeKey(edge) },
        svg(
          'title',
          {},
          `${ends}: ${rate(edge.perSecond)}, ${queueText(edge) || failuresOf(edge)}`,
        ),
        svg('path', { class: 'line', d: line, 'stroke-width': width.toFixed(1) }),
        svg('path', { class: 'arrow', d: arrow }),
      ),
    );
    const isWorthy = isFew || focus !== undefined || isInTrouble(edge) || rank < BUSIEST;
    const spot = layout.shapes ? spots[0] : isWorthy && spots.find(isFree);
    if (!spot || !isNear(edge) || tone === 'idle') continue;
    taken.push(spot);
    labels.push(labelAt(spot, edge, tone));
  }
  return { lines, labels };
}

function toneOf(edge: TrafficView): string {
  if (edge.isBlocked) return 'blocked';
  if (edge.hasFailed || edge.waiting + edge.parked > 0) return 'failing';
  return edge.perSecond > 0 ? 'flowing' : 'idle';
}

function labelAt({ x, y }: Point, edge: TrafficView, tone: string): Element {
  const pace = edge.perSecond > 0 ? rate(edge.perSecond) : edge.isBlocked ? 'blocked' : 'failed';
  const text =
    edge.waiting > 0
      ? `${amount(edge.waiting)} wait`
      : edge.parked > 0 && edge.perSecond === 0
        ? 'parked'
        : pace;
  const width = 12 + text.length * 6;
  return svg(
    'g',
    { class: `edge-label ${tone}`, transform: `translate(${x} ${y})`, 'data-key': edgeKey(edge) },
    svg('rect', { x: -width / 2, y: -9, width, height: 18, rx: 9 }),
    svg('text', {}, text),
  );
}

function failuresOf(edge: TrafficView): string {
  return edge.hasFailed && edge.failuresPerSecond === 0
    ? 'failed lately'
    : `${failureShare(edge)} failed`;
}
