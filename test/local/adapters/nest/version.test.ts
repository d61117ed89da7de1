import { ModulesContainer } from '@nestjs/core';
import { Server } from '@nestjs/microservices';
import { ClientKino, KinoModule, ServerKino } from 'nestjs-kino';
import { describe, expect, it, onTestFinished } from 'vitest';
import { compile } from '../../../support/cluster.js';

/** Takes away, for the current test, a member that came with Nest 11.1.4. */
function remove(prototype: object, key: string) {
  const member = Object.getOwnPropertyDescriptor(prototype, key)!;
  Reflect.deleteProperty(prototype, key);
  onTestFinished(() => void Object.defineProperty(prototype, key, member));
}

describe.each([
  ['@nestjs/core', ModulesContainer.prototype, 'getRpcTargetRegistry'],
  ['@nestjs/microservices', Server.prototype, 'setOnProcessingStartHook'],
])('with an old %s', (name, prototype, key) => {
  it.each([
    ['KinoModule', () => compile({ imports: [KinoModule.forRoot()] })],
    ['ServerKino', async () => new ServerKino()],
    ['ClientKino', async () => new ClientKino().connect()],
  ])('%s refuses to start', async (_, start) => {
    remove(prototype, key);
    await expect(start()).rejects.toThrow(
      `nestjs-kino needs Nest 11.1.4 or later, but this app has an older ${name}. Upgrade`,
    );
  });
});
