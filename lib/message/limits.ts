/** How deeply arrays and objects may nest in a payload. */
export const MAX_DEPTH = 256;

/** How long a message's metadata may be, as JSON. */
export const MAX_METADATA_LENGTH = 16 * 1024;

export function tooDeep(): Error {
  return new RangeError(`it is cyclic, or nested deeper than ${MAX_DEPTH} levels`);
}

/** These keys would replace an instance's prototype or hide its class. */
export function refuseReservedKey(key: string): void {
  if (key === '__proto__' || key === 'constructor') {
    throw new TypeError(`the key "${key}" is not allowed; use a Map for keys that are data`);
  }
}
