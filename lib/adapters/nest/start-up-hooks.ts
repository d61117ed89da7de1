import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { instancesOf } from './nest-internals.js';

const HOOKS = ['onModuleInit', 'onApplicationBootstrap'];

/** The hooks that `app.init()` would run, as `Class.hook`, apart from those of the `ignored` classes. */
export function startUpHooks(modules: ModulesContainer, ignored: readonly Type[]): string[] {
  const names = instancesOf(modules).flatMap((instance) =>
    HOOKS.filter((hook) => typeof Reflect.get(instance, hook) === 'function')
      .filter(() => !ignored.some((type) => instance instanceof type))
      .map((hook) => `${instance.constructor?.name ?? 'Object'}.${hook}`),
  );
  return [...new Set(names)];
}
