export type Method = (this: unknown, ...args: unknown[]) => unknown;

/** Nest keeps what decorators have said on the method itself, so its wrapper needs all of that. */
export function inheritMetadata(method: Method, wrapper: Method): Method {
  Object.defineProperty(wrapper, 'name', { value: method.name });
  for (const key of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), wrapper);
  }
  return wrapper;
}
