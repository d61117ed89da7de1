import { ModulesContainer } from '@nestjs/core';
import { Server } from '@nestjs/microservices';

/**
 * Throws if the installed Nest is too old. It looks for members that came with Nest 11.1.4, and not
 * at a version number, because a bundle has no package.json to read.
 */
export function checkNestVersion(): void {
  const tooOld = [
    'getRpcTargetRegistry' in ModulesContainer.prototype ? [] : '@nestjs/core',
    'setOnProcessingStartHook' in Server.prototype ? [] : '@nestjs/microservices',
  ].flat();
  if (tooOld.length === 0) return;
  throw new Error(
    `nestjs-kino needs Nest 11.1.4 or later, but this app has an older ${tooOld.join(' and ')}. ` +
      'Upgrade @nestjs/common, @nestjs/core and @nestjs/microservices together.',
  );
}
