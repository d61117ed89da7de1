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
const ABOVE_GRAPH = 210;
const MIN_HEIGHT = 380;

/** The services and the traffic between them. Boxes move only when one or an edge comes or goes. */
export class ServiceGraph {
  readonly #element = find('#graph');
  #arranged: { key: string; layout: Layout } | undefined;

  show(view: View, selected: string | undefined, hovered: string | undefined): void {
    const isCompact = view.services.length > FEW_SERVICES;
    if (view.services.length === 0) {
      find('main').classList.remove('crowded');
      this.#arranged = undefined;
      return show(this.#element, emptiness(view));
    }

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
    const scale = Math.max(
      MIN_SCALE,
      Math.min(
        MAX_SCALE,
        this.#element.clientWidth / width,
        isCompact ? Infinity : visibleHeight() / height,
      ),
    );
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
    const main = find('main');
    const height = visibleHeight() - 2 * MARGIN;
    const room = [main.offsetWidth, height].map((length) => Math.floor(length / 50));
    const key = JSON.stringify([names, traffic.map(edgeKey).toSorted(), room]);
    if (this.#arranged?.key === key) return this.#arranged.layout;
    // With the class `crowded`, the graph has the whole width, and the lists go below it.
    const arranged = (isCrowded: boolean): Layout => {
      main.classList.toggle('crowded', isCrowded);
      return arrange(names, traffic, {
        ...spacing,
        height,
        width: this.#element.offsetWidth - 2 * MARGIN,
      });
    };
    let layout = arranged(spacing === COMPACT);
    if (spacing === ROOMY && layout.height > height) {
      const wide = arranged(true);
      if (wide.height < layout.height) layout = wide;
      else main.classList.remove('crowded');
    }
    this.#arranged = { key, layout };
    return layout;
  }
}

/** What the window has left below the totals and the heading. */
function visibleHeight(): number {
  return Math.max(MIN_HEIGHT, innerHeight - ABOVE_GRAPH);
}

function emptiness({ rendezvous }: View): Element {
  const hint =
    rendezvous.state === 'connected'
      ? `They appear here as they join the rendezvous at ${rendezvous.leader}.`
      : 'They appear here once the rendezvous answers.';
  return html('p', { class: 'empty' }, html('strong', {}, 'No services yet'), hint);
}
