import type { TrafficView } from '../lib/tools/dashboard/view.js';

export interface Point {
  readonly x: number;
  readonly y: number;
}

export interface Size {
  readonly width: number;
  readonly height: number;
}

export interface Spacing {
  readonly box: Size;
  readonly columnGap: number;
  readonly rowGap: number;
  /** The width that there is to fill. */
  readonly width: number;
  /** The height that can be seen without scrolling. */
  readonly height?: number;
}

export interface Layout extends Size {
  readonly centres: ReadonlyMap<string, Point>;
  /** Where an edge crosses the columns between its ends, by `edgeKey`. */
  readonly crossings: ReadonlyMap<string, readonly Point[]>;
  /** Each edge by `edgeKey`, if the layout has given them lanes of their own. */
  readonly shapes?: ReadonlyMap<string, Shape>;
}

/** The SVG paths of an edge, and the spots for its label, the best first. */
export interface Shape {
  readonly line: string;
  readonly arrow: string;
  readonly spots: readonly Point[];
}

export function edgeKey({ from, to }: TrafficView): string {
  return JSON.stringify([from, to]);
}
