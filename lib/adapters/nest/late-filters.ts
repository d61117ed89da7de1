import type { ExternalContextCreator, ModulesContainer } from '@nestjs/core';
import { handlerNamesOf } from './actor.js';
import { inheritMetadata } from './inherit-metadata.js';
import type { KinoContext } from './kino-context.js';
import { extrasOf } from './nest-internals.js';

/** Resolves to a filter's answer. Rejects with what a filter produced, or with `error` if none did. */
export type LateFilters = (
  extras: object,
  error: unknown,
  data: unknown,
  context: KinoContext,
) => Promise<unknown>;

/**
 * Runs a handler's exception filters on an error of the `AsyncIterable` that it returned. Nest's own
 * pipeline has ended by then, even for a `throw` on the first line of a generator.
 */
export function lateFilters(
  modules: ModulesContainer,
  creator: ExternalContextCreator,
): LateFilters {
  return (extras, error, data, context) => {
    // The handler's method is found by its `extras`, since Nest gives a server nothing else that
    // identifies it.
    for (const { instance } of [...modules.values()].flatMap(({ controllers }) => [
      ...controllers.values(),
    ])) {
      const methodOf = (key: string) => Reflect.get(instance, key);
      const name = handlerNamesOf(Object.getPrototypeOf(instance)).find(
        (key) => extrasOf(methodOf(key)) === extras,
      );
      if (!name) continue;
      const rethrow = inheritMetadata(methodOf(name), () => Promise.reject(error));
      const filtersOnly = { filters: true, guards: false, interceptors: false };
      const defaults = [undefined, undefined, undefined, undefined] as const;
      const filtered = creator.create(instance, rethrow, name, ...defaults, filtersOnly, 'rpc');
      return filtered(data, context);
    }
    return Promise.reject(error);
  };
}
