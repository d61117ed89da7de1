import type { ServiceView, View } from '../lib/tools/dashboard/view.js';
import { classes, svg } from './dom.js';
import { counted, failureShare, isFailing, queueText, rate, serviceName } from './format.js';
import type { Point, Size } from './geometry.js';

const ruler = document.createElement('canvas').getContext('2d')!;

export interface Box extends Size {
  readonly centre: Point;
  /** One line in place of two. */
  readonly isCompact: boolean;
  readonly isSelected: boolean;
  readonly isFaded: boolean;
}

export function drawService(service: ServiceView, view: View, box: Box): Element {
  const { width, height, centre, isCompact } = box;
  const name = serviceName(service.name);
  const { tone, words } = conditionOf(service, view);
  const replicas = service.replicas.length;
  const summary = `${name}: ${counted(replicas, 'replica')}, ${words}`;
  const [left, line] = isCompact ? [20, height / 2] : [28, 20];
  const badge = `×${replicas}`;
  const room = width - left - 14 - badge.length * 7;
  return svg(
    'g',
    {
      class: classes('service', tone, box.isFaded && 'faded'),
      transform: `translate(${centre.x - width / 2} ${centre.y - height / 2})`,
      'data-service': service.name,
      'data-key': service.name,
      role: 'button',
      tabindex: 0,
      'aria-label': summary,
      'aria-pressed': String(box.isSelected),
    },
    svg('title', {}, summary),
    svg('rect', { width, height, rx: isCompact ? 6 : 10 }),
    svg('circle', { cx: left / 2 + 1, cy: line, r: isCompact ? 3.5 : 4 }),
    svg('text', { class: 'name', x: left, y: line }, fitted(name, room, isCompact ? 12 : 14)),
    svg('text', { class: 'count', x: width - (isCompact ? 7 : 11), y: line }, badge),
    !isCompact && svg('text', { class: 'condition', x: left, y: 39 }, words),
  );
}

/** The worst that can be said of it. */
function conditionOf(service: ServiceView, { traffic }: View): { tone: string; words: string } {
  const count = (wanted: string) => service.replicas.filter(({ state }) => state === wanted).length;
  const lost = service.goneReplicas.filter(({ isLost }) => isLost).length;
  const pace = rate(service.perSecond);
  // There is room for one count beside a word.
  const held = queueText(service.parked > 0 ? { ...service, waiting: 0 } : service);
  if (service.isGone) return { tone: 'failing gone', words: held ? `gone · ${held}` : 'gone' };
  if (held) return { tone: 'failing', words: `${service.isDown ? 'down' : pace} · ${held}` };
  if (count('silent')) return { tone: 'failing', words: `${count('silent')} not answering` };
  if (count('cut off')) return { tone: 'failing', words: 'other side is down' };
  if (isFailing(service)) {
    return { tone: 'failing', words: `${pace} · ${failureShare(service)} failed` };
  }
  if (lost > 0) return { tone: 'failing', words: `${pace} · ${lost} lost` };
  if (service.hasFailed) return { tone: 'failing', words: `${pace} · failed lately` };
  if (traffic.some(({ to, isBlocked }) => isBlocked && to === service.name)) {
    return { tone: 'blocked', words: `${pace} · at its limit` };
  }
  if (count('draining')) return { tone: 'blocked', words: `${count('draining')} draining` };
  if (service.perSecond > 0) return { tone: 'healthy', words: `handles ${pace}` };
  const sent = traffic.reduce(
    (sum, { from, perSecond }) => sum + (from === service.name ? perSecond : 0),
    0,
  );
  if (sent > 0) return { tone: 'healthy', words: `sends ${rate(sent)}` };
  return { tone: 'idle', words: count('bridged') ? 'beyond a bridge' : 'idle' };
}

/** SVG has no `text-overflow`. The middle goes, since names so often share their start. */
function fitted(text: string, width: number, fontSize: number): string {
  ruler.font = `600 ${fontSize}px ${getComputedStyle(document.body).fontFamily}`;
  if (ruler.measureText(text).width <= width) return text;
  const letters = Array.from(text);
  const shortened = (kept: number): string =>
    [...letters.slice(0, kept >> 1), '…', ...letters.slice(-Math.ceil(kept / 2))].join('');
  let kept = Math.min(letters.length, 40);
  while (kept > 1 && ruler.measureText(shortened(kept)).width > width) kept--;
  return shortened(kept);
}
