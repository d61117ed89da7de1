import type { ModulesContainer } from '@nestjs/core';

import { handlerNamesOf } from './actor.js';
import { extrasOf } from './nest-internals.js';

/**
 * The `@MessageHandler` methods, as `Class.method`, of providers that can get no messages. Nest binds
 * only controllers, so a provider needs an instance of its class among the assigned `actors`.
 */
export function unassignedHandlers(modules: ModulesContainer, actors: readonly object[]): string[] {
  const all = [...modules.values()];
  const controllers = all.flatMap((module) => [...module.controllers.values()]);
  const served = [...actors, ...controllers.map(({ instance }) => instance)];
  const prototypes = new Set<object | null>(
    all
      .flatMap((module) => [...module.providers.values()])
      .filter(({ instance }) => typeof instance === 'object' && instance !== null)
      .map(({ instance }) => Object.getPrototypeOf(instance)),
  );
  return [...prototypes].flatMap((prototype) => {
    const isServed = (instance: object): boolean =>
      Object.prototype.isPrototypeOf.call(prototype, instance);
    if (!prototype || served.some(isServed)) return [];
    return handlerNamesOf(prototype)
      .filter((key) => isTypedHandler(Reflect.get(prototype, key)))
      .map((key) => `${prototype.constructor.name}.${key}`);
  });
}

function isTypedHandler(method: object): boolean {
  return Boolean(extrasOf(method)?.messageClass);
}
