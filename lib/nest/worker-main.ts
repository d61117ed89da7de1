// What each worker thread of `KinoModule.forWorkers` starts with.
import 'reflect-metadata';

import { parentPort, workerData } from 'node:worker_threads';
import { Module, type LogLevel, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { compactEnvelope, type Note, type ThreadData } from '../threads/notes.js';
import { threadPresence } from '../threads/thread-presence.js';
import { traceCarrier } from '../threads/trace-carrier.js';
import { AppNode } from './app-node.js';
import { KinoModule } from './kino-module.js';
import type { KinoOptions } from './options.js';
import { ServerKino } from './server-kino.js';

const { module, address, name, options, needs, logLevels, isTraced, isRecorded } =
  workerData as ThreadData;
const pool = parentPort!;
const levels = logLevels as LogLevel[];

/** A CommonJS file's exports come as the default one. */
const imported = await import(module);
const exported: Record<string, unknown> =
  typeof imported.default === 'object' ? imported.default : imported;

const own = (exported.kinoOptions ?? {}) as KinoOptions;
const missing = needs.find((key) => !(key in own));
if (missing) {
  throw new Error(
    `The app's "${missing}" cannot be copied to a thread. In the worker's module file, add: export const kinoOptions = { ${missing} }`,
  );
}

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

const UsersModule = moduleOfFile();
// Nothing may be awaited from here until every listener is on the port, or a note would be lost.
const closed = new Promise<void>((resolve) => {
  pool.on('message', (note: Note) => note.kind === 'close' && resolve());
});
const appNode = new AppNode(
  { ...options, telemetry: isTraced ? traceCarrier : undefined, ...own },
  { name, presence: (parts) => threadPresence(parts, pool, address) },
);
const { sendObservers, schedules, subscriptions, settings, inbox } = appNode.node;
// When the app drains, a thread keeps its handlers, since they serve the app's own calls until it
// closes.
pool.on('message', (note: Note) => {
  if (note.kind !== 'drain') return;
  schedules.abandon();
  inbox.hurry();
  void subscriptions.drain(settings.gracePeriodMs);
});
schedules.observer = {
  added: ({ envelope, service }) =>
    pool.postMessage({
      kind: 'scheduled',
      envelope: compactEnvelope(envelope),
      service,
    } satisfies Note),
  removed: (serial) => pool.postMessage({ kind: 'unscheduled', serial } satisfies Note),
};
if (isRecorded) {
  sendObservers.push((envelope, how) =>
    pool.postMessage({ kind: 'sent', envelope: compactEnvelope(envelope), how } satisfies Note),
  );
}

@Module({
  imports: [
    { module: KinoModule, providers: [{ provide: AppNode, useValue: appNode }] },
    UsersModule,
  ],
})
class WorkerModule {}

const app = await NestFactory.createMicroservice(WorkerModule, {
  inject: [ServerKino],
  useFactory: (strategy: ServerKino) => ({ strategy }),
  // The app has said that it starts; each thread need not say so again.
  logger: levels.filter((level) => level === 'warn'),
  abortOnError: false,
});
await app.listen();
app.useLogger(levels);

await closed;
await app.close();
// Only this thread ends, and with it whatever the module has left running.
process.exit(0);
