/** Roughly what V8 takes for an object or an array, for a slot in one, and for a string's header. */
const BYTES = { object: 56, slot: 16, string: 24 };
/** How many items of a collection stand for all of them, and how many values are looked at in all. */
const SAMPLES = 4;
const MAX_VISITS = 256;

/**
 * Estimates what a decoded value takes up in memory, from a sample of it. Rows of JSON take several
 * times the size of their text, while one long string takes no more.
 */
export function heapBytesOf(root: unknown): number {
  let visits = 0;
  const measure = (value: unknown): number => {
    if (typeof value === 'string') return BYTES.string + value.length;
    if (typeof value !== 'object' || value === null) return 0;
    if (ArrayBuffer.isView(value)) return BYTES.object + value.byteLength;
    if (++visits > MAX_VISITS) return BYTES.object;
    const isCollection = value instanceof Map || value instanceof Set;
    const items: unknown[] = Array.isArray(value)
      ? value
      : isCollection
        ? [...value]
        : Object.values(value);
    // The fields of a small object differ, so each counts. Many items are taken to be alike.
    const step = items.length > 32 ? Math.ceil(items.length / SAMPLES) : 1;
    let bytes = BYTES.object + BYTES.slot * items.length;
    for (let index = 0; index < items.length; index += step) {
      bytes += Math.min(step, items.length - index) * measure(items[index]);
    }
    return bytes;
  };
  return measure(root);
}
