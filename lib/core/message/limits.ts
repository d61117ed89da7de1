/** How deeply arrays and objects may nest in a payload. */
export const MAX_DEPTH = 256;

/** How long a message's metadata may be, as JSON. */
export const MAX_METADATA_LENGTH = 16 * 1024;

export function tooDeep(): Error {
  return new RangeError(`it is cyclic, or nested deeper than ${MAX_DEPTH} levels`);
}

/** Assigning to this key would replace an object's prototype. */
export function refusePrototypeKey(key: string): void {
  if (key === '__proto__') {
    throw new TypeError('the key "__proto__" is not allowed; use a Map for keys that are data');
  }
}

/** An instance also cannot have a field named `constructor`, which would hide its class. */
export function refuseReservedKey(key: string): void {
  refusePrototypeKey(key);
  if (key === 'constructor') {
    throw new TypeError('the key "constructor" is allowed in plain objects, but not in a class');
  }
}

/** What the undo messages of one flow may add up to. */
export const MAX_UNDO_BYTES = 1024 * 1024;
