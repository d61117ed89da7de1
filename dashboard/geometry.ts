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
}

export interface Layout extends Size {
  readonly centres: ReadonlyMap<string, Point>;
  /** Where an edge crosses the columns between its ends, by `edgeKey`. */
  readonly crossings: ReadonlyMap<string, readonly Point[]>;
}
