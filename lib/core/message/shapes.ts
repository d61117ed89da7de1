/// <reference lib="es2024.string" />
/*
 * A shape is the list of an object's keys. Apps send many objects of few shapes, so a packed payload defines
 * each shape once, and then gives only the values of each object. Every table of shapes has a bound, since keys
 * may be data.
 */

const MAX_KEYS = 128;
const MAX_KEY_LENGTH = 64;
/** The tree starts over when it holds this many keys. */
const MAX_KNOWN_KEYS = 16_384;

/** An object whose keys fail this travels with them, as a MessagePack map. */
export function isShape(keys: readonly unknown[]): keys is string[] {
  const fits = (key: unknown): boolean =>
    typeof key === 'string' &&
    key.length <= MAX_KEY_LENGTH &&
    key !== '__proto__' &&
    key.isWellFormed();
  return keys.length <= MAX_KEYS && keys.every(fits);
}

/** What a key counts for in the size of its payload, each time that an object has it. */
export function weightOf(key: string): number {
  return 1 + key.length;
}

/** Where objects occur: under one key of one shape. The next object there mostly has the shape of the last. */
export class Place {
  last: Shape | undefined;
}

/** A shape as a writer knows it. */
export class Shape {
  readonly keys: readonly string[];
  readonly places: readonly Place[];
  readonly weight: number;
  /** The keys as JSON. */
  readonly definition: Uint8Array;
  /** Its number in the payload that has defined it last. */
  id = 0;

  constructor(keys: readonly string[]) {
    this.keys = keys;
    this.places = keys.map(() => new Place());
    this.weight = keys.reduce((sum, key) => sum + weightOf(key), 0);
    this.definition = new TextEncoder().encode(JSON.stringify(keys));
  }
}

export function isSameList(one: readonly string[], other: readonly string[]): boolean {
  if (one.length !== other.length) return false;
  for (let index = 0; index < one.length; index++) if (one[index] !== other[index]) return false;
  return true;
}

/** A node of a tree in which the path to a shape is its keys. */
class Branch {
  shape: Shape | undefined;
  children: Map<string, Branch> | undefined;
}

/**
 * The shapes that a writer has seen. It learns one key from each object of an unknown shape. So a shape that
 * recurs is soon known, while keys that never repeat cost little, and never become shapes.
 */
export class ShapeTree {
  /** The place of a payload's own value. */
  top = new Place();
  #root = new Branch();
  #size = 0;

  find(keys: readonly string[]): Shape | undefined {
    if (keys.length > MAX_KEYS) return undefined;
    let branch = this.#root;
    for (const key of keys) {
      const child = branch.children?.get(key);
      if (!child) {
        if (key.length <= MAX_KEY_LENGTH) (branch.children ??= new Map()).set(key, new Branch());
        return void this.#grow(1);
      }
      branch = child;
    }
    if (!branch.shape && isShape(keys)) {
      branch.shape = new Shape(keys);
      this.#grow(keys.length);
    }
    return branch.shape;
  }

  #grow(keys: number): void {
    if ((this.#size += keys) < MAX_KNOWN_KEYS) return;
    this.top = new Place();
    this.#root = new Branch();
    this.#size = 0;
  }
}
