import { parentPort, workerData } from 'node:worker_threads';
import { Module, type LogLevel, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { tellUnsentAtExit } from '../../features/threads/last-words.js';
import type { Note, ThreadData } from '../../features/threads/notes.js';
import { countThroughPool } from '../../features/threads/thread-meter.js';
import { threadPresence } from '../../features/threads/thread-presence.js';
import { traceCarrier } from '../../features/threads/trace-carrier.js';
import { AppNode } from './app-node.js';
import type { KinoOptions } from './options.js';
import { ServerKino } from './server-kino.js';

/**
 * Runs a module as the Nest app of this worker thread, and ends the thread when its pool closes.
 * `own` has the options that could not be copied from the main thread.
 */
export async function runThreadApp(
  kinoModule: Type,
  usersModule: Type & { kinoOptions?: KinoOptions },
  own: KinoOptions = usersModule.kinoOptions ?? {},
): Promise<void> {
  const { address, name, options, needs, logLevels, isTraced, isRecorded, workersCall } =
    workerData as ThreadData;
  const pool = parentPort!;
  const levels = logLevels as LogLevel[];

  const missing = needs.find((key) => !(key in own));
  if (missing) {
    const [where, how] = workersCall ? ['class', 'static'] : ['file', 'export const'];
    throw new Error(
      `The app's "${missing}" cannot be copied to a thread. In the worker's module ${where}, add: ${how} kinoOptions = { ${missing} }`,
    );
  }

  // Nothing may be awaited from here until every listener is on the port, or a note would be lost.
  const closed = new Promise<void>((resolve) => {
    pool.on('message', (note: Note) => note.kind === 'close' && resolve());
  });
  const appNode = new AppNode(
    { ...options, telemetry: isTraced ? traceCarrier : undefined, ...own },
    { name, presence: (parts) => threadPresence(parts, pool, address) },
  );
  const { sendObservers, subscriptions, settings, meter } = appNode.node;
  const { schedules, inbox } = appNode.node.core;
  countThroughPool(meter, pool);
  tellUnsentAtExit(appNode.node.core, pool);
  // When the app drains, a thread keeps its handlers, since they serve the app's own calls until it
  // closes.
  pool.on('message', (note: Note) => {
    if (note.kind !== 'drain') return;
    schedules.abandon();
    inbox.hurry();
    void subscriptions.drain(settings.gracePeriodMs);
  });
  schedules.observer = {
    added: (scheduled) => pool.postMessage({ kind: 'scheduled', ...scheduled } satisfies Note),
    removed: (serial) => pool.postMessage({ kind: 'unscheduled', serial } satisfies Note),
  };
  if (isRecorded) {
    sendObservers.push((envelope, how) =>
      pool.postMessage({ kind: 'sent', envelope, how } satisfies Note),
    );
  }

  @Module({
    imports: [
      { module: kinoModule, providers: [{ provide: AppNode, useValue: appNode }] },
      usersModule,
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
}
