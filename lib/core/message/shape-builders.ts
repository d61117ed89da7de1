import { isShape, weightOf } from './shapes.js';

/** A shape gets a function of its own once this many of its objects have been built, which repays compiling it. */
const COMPILE_AFTER = 200;
/** The table of builders starts over when their definitions add up to this, each counted with so much more. */
const MAX_KNOWN_BYTES = 512 * 1024;
const ENTRY_BYTES = 128;

/** Gives the values of an object, one after the other. */
export interface ValueSource {
  /** Whether this field, whose value was `undefined`, is to be left out, as in JSON. */
  omits(key: string): boolean;
  value(depth: number): unknown;
}

type Fields = Record<string, unknown>;
type Builder = new (source: ValueSource, depth: number) => Fields;

/** To assign one of these runs a setter, or fails where the app has frozen `Object.prototype`. */
const INHERITED = new Set(Object.getOwnPropertyNames(Object.prototype)).add('__proto__');

/** Gives an object its next field, as `JSON.parse` would. */
export function readField(object: Fields, key: string, source: ValueSource, depth: number): void {
  const value = source.value(depth);
  if (value === undefined && source.omits(key)) return;
  if (!INHERITED.has(key)) object[key] = value;
  else
    Object.defineProperty(object, key, {
      value,
      writable: true,
      enumerable: true,
      configurable: true,
    });
}

/** Builds the objects of one shape. */
export class ShapeBuilder {
  readonly weight: number;
  #built = 0;
  #Compiled: Builder | undefined;

  constructor(private readonly keys: readonly string[]) {
    this.weight = keys.reduce((sum, key) => sum + weightOf(key), 0);
  }

  build(source: ValueSource, depth: number): Fields {
    if (this.#Compiled) return new this.#Compiled(source, depth);
    if (++this.#built === COMPILE_AFTER) this.#Compiled = compile(this.keys);
    const object: Fields = {};
    for (const key of this.keys) readField(object, key, source, depth);
    return object;
  }
}

let compiled = 0;

/**
 * V8 adds a field quickly only where the same line of code always adds the same one. The source here depends on
 * the number of keys alone: the keys themselves are arguments. Its comment keeps V8 from sharing it among shapes.
 */
function compile(keys: readonly string[]): Builder | undefined {
  if (keys.some((key) => INHERITED.has(key))) return undefined;
  const names = keys.map((_, index) => `key${index}`);
  const steps = names.map(
    (name) =>
      `if ((value = source.value(depth)) !== undefined || !source.omits(${name})) this[${name}] = value;`,
  );
  const source = `return function (source, depth) { let value; ${steps.join(' ')} }; // ${++compiled}`;
  try {
    // A key that has been used as one is the string that V8 knows it by.
    const known = keys.flatMap((key) => Object.keys({ [key]: 0 }));
    // oxlint-disable-next-line no-new-func
    return Object.assign(new Function(...names, source)(...known), { prototype: Object.prototype });
  } catch {
    // The process runs with --disallow-code-generation-from-strings.
    return undefined;
  }
}

/** By a hash of their definitions. To make a string of one would take longer than reading its object does. */
const known = new Map<number, { readonly definition: DataView; readonly builder: ShapeBuilder }>();
let knownBytes = 0;

/** The builder for the shape that a payload defines in these bytes, or nothing if no writer would have defined that. */
export function builderOf(view: DataView, start: number, end: number): ShapeBuilder | undefined {
  let hash = end - start;
  for (let at = start; at + 4 <= end; at += 4)
    hash = Math.imul(hash ^ view.getInt32(at), 0x9e3779b1) + (hash >>> 15);
  const entry = known.get((hash >>>= 2));
  if (entry && isSame(entry.definition, view, start, end)) return entry.builder;

  const bytes = new Uint8Array(view.buffer, view.byteOffset + start, end - start).slice();
  const keys = parsed(bytes);
  if (!Array.isArray(keys) || !isShape(keys)) return undefined;
  if ((knownBytes += ENTRY_BYTES + bytes.length) > MAX_KNOWN_BYTES) {
    known.clear();
    knownBytes = 0;
  }
  const builder = new ShapeBuilder(keys);
  known.set(hash, { definition: new DataView(bytes.buffer), builder });
  return builder;
}

function isSame(definition: DataView, view: DataView, start: number, end: number): boolean {
  const length = end - start;
  if (definition.byteLength !== length) return false;
  let at = 0;
  for (; at + 4 <= length; at += 4)
    if (definition.getInt32(at) !== view.getInt32(start + at)) return false;
  for (; at < length; at++) if (definition.getInt8(at) !== view.getInt8(start + at)) return false;
  return true;
}

function parsed(json: Uint8Array): unknown {
  try {
    return JSON.parse(new TextDecoder().decode(json));
  } catch {
    return undefined;
  }
}
