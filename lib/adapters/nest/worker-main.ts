// What a worker thread starts with when `KinoModule.forWorkers` was given its module's file.
import 'reflect-metadata';

import { workerData } from 'node:worker_threads';
import type { Type } from '@nestjs/common';
import type { ThreadData } from '../../features/threads/notes.js';
import { KinoModule } from './kino-module.js';
import type { KinoOptions } from './options.js';
import { runThreadApp } from './thread-app.js';
import { BUNDLE_HINT } from './workers-module.js';

const { module } = workerData as ThreadData;

const imported = await import(module).catch((cause) => {
  // A bundler leaves no file at the URL, or copies the TypeScript source there.
  const isAbsent = cause?.code === 'ERR_MODULE_NOT_FOUND' && cause.url === module;
  if (!isAbsent && cause?.code !== 'ERR_UNKNOWN_FILE_EXTENSION') throw cause;
  throw new Error(`${cause.message}. ${BUNDLE_HINT}`, { cause });
});
/** A CommonJS file's exports come as the default one. */
const exported: Record<string, unknown> =
  typeof imported.default === 'object' ? imported.default : imported;

function moduleOfFile(): Type {
  const isModule = (value: unknown): value is Type =>
    typeof value === 'function' &&
    ['controllers', 'providers', 'imports'].some((key) => Reflect.hasOwnMetadata(key, value));
  const modules = isModule(exported.default)
    ? [exported.default]
    : Object.values(exported).filter(isModule);
  if (modules.length === 1) return modules[0]!;
  throw new Error(
    `The file exports ${modules.length} Nest modules. Make the one to run its default export.`,
  );
}

await runThreadApp(KinoModule, moduleOfFile(), exported.kinoOptions as KinoOptions | undefined);
