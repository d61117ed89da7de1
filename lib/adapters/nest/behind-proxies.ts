import { inheritMetadata, type Method } from './inherit-metadata.js';

/*
 * Instrumentation such as `@nestjs/observe` puts a `Proxy` in front of every provider, and wraps
 * each method that is read through it. These two functions keep a provider working there.
 */

/**
 * Binds an object's methods and getters to it. A private field cannot be read through a proxy, and
 * `@nestjs/observe` allows for that only if it finds one in the class's source text. A bundler may
 * have rewritten that text.
 */
export function boundToItself<T extends object>(instance: T): T {
  let prototype: object = Object.getPrototypeOf(instance);
  for (; prototype !== Object.prototype; prototype = Object.getPrototypeOf(prototype)) {
    for (const [key, member] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
      if (key === 'constructor' || Object.hasOwn(instance, key)) continue;
      if (member.get) member.get = member.get.bind(instance);
      else if (typeof member.value === 'function') member.value = bound(member.value, instance);
      else continue;
      Object.defineProperty(instance, key, member);
    }
  }
  return instance;
}

function bound(method: Method, instance: object): Method {
  // Sentry's decorators make a method's `name` enumerable, and assigning that to a function throws.
  const { name: _name, ...properties } = method;
  return Object.assign(inheritMetadata(method, method.bind(instance)), properties);
}

/**
 * Marks a method whose promise a caller may ignore. `@nestjs/observe` would return a promise of its
 * own instead, whose rejection is unhandled and ends the process. It does not wrap a function that
 * has a property.
 */
export const MayGoUnawaited: MethodDecorator = (_target, _key, { value }) => {
  Object.assign(value as object, { mayGoUnawaited: true });
};
