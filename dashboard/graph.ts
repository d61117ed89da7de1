import type { View } from '../lib/tools/dashboard/view.js';
import { drawService } from './boxes.js';
import { classes, find, html, show, svg } from './dom.js';
import { drawEdges } from './edges.js';
import { edgeKey, type Layout } from './geometry.js';
import { arrange, FEW_SERVICES, MIN_SCALE } from './layout.js';

const ROOMY = { box: { width: 172, height: 56 }, columnGap: 96, rowGap: 28 };
const COMPACT = { box: { width: 160, height: 26 }, columnGap: 84, rowGap: 9 };
const MANY_EDGES = 100;
const MARGIN = 22;
const MAX_SCALE = 1.1;

/** The services and the traffic between them. Boxes move only when one or an edge comes or goes. */
export class ServiceGraph {
  readonly #element = find('#graph');
  #arranged: { key: string; layout: Layout } | undefined;

  show(view: View, selected: string | undefined, hovered: string | undefined): void {
    const isCompact = view.services.length > FEW_SERVICES;
    find('main').classList.toggle('crowded', isCompact);
    if (view.services.length === 0) return show(this.#element, emptiness(view));

    const spacing = isCompact ? COMPACT : ROOMY;
    const { box } = spacing;
    const layout = this.#layoutOf(view, spacing);
    const focus = [hovered, selected].find(
      (name) => name !== undefined && layout.centres.has(name),
    );
    const isNear = (name: string) =>
      focus === undefined ||
      focus === name ||
      view.traffic.some(({ from, to }) => [from, to].includes(name) && [from, to].includes(focus));
    const boxes = view.services.map((service) =>
      drawService(service, view, {
        ...box,
        centre: layout.centres.get(service.name)!,
        isCompact,
        isSelected: service.name === selected,
        isFaded: !isNear(service.name),
      }),
    );
    const { lines, labels } = drawEdges(view.traffic, { layout, box, focus });
    const [width, height] = [layout.width + 2 * MARGIN, layout.height + 2 * MARGIN];
    const scale = Math.max(MIN_SCALE, Math.min(MAX_SCALE, this.#element.clientWidth / width));
    const frame = {
      class: classes(
        isCompact && 'compact',
        view.traffic.length > MANY_EDGES && 'dense',
        focus !== undefined && 'focused',
      ),
      viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}`,
      width: Math.floor(width * scale),
      height: Math.floor(height * scale),
    };
    const layers = [lines, boxes, labels].map((layer) => svg('g', {}, ...layer));
    show(this.#element, svg('svg', frame, ...layers));
  }

  #layoutOf({ services, traffic }: View, spacing: typeof ROOMY): Layout {
    const names = services.map(({ name }) => name);
    const width = this.#element.offsetWidth - 2 * MARGIN;
    const key = JSON.stringify([names, traffic.map(edgeKey).toSorted(), Math.floor(width / 50)]);
    if (this.#arranged?.key !== key) {
      this.#arranged = { key, layout: arrange(names, traffic, { ...spacing, width }) };
    }
    return this.#arranged.layout;
  }
}

function emptiness({ rendezvous }: View): Element {
  const hint =
    rendezvous.state === 'connected'
      ? `They appear here as they join the rendezvous at ${rendezvous.leader}.`
      : 'They appear here once the rendezvous answers.';
  return html('p', { class: 'empty' }, html('strong', {}, 'No services yet'), hint);
}
