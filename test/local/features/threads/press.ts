import { setEnvironmentData } from 'node:worker_threads';
import type { Type } from '@nestjs/common';
import { KinoModule, type ClientKino } from 'nestjs-kino';
import { onTestFinished } from 'vitest';
import type { Report } from '../../../fixtures/workers/messages.js';
import { answers, hears, Stall } from '../../../support/scripted.js';
import { ask, range } from '../../../support/traffic.js';

/** A module of test/fixtures/workers, as compiled. */
export const workerModule = (name: string) =>
  new URL(`../../../../build/fixtures/workers/${name}.module.js`, import.meta.url);

export const workers = (name: string, threads = 1) =>
  KinoModule.forWorkers({ module: workerModule(name), threads });

/** The parts of an app whose threads run the press module, and what those threads tell it. */
export function press(threads: number, controllers: Type[] = []) {
  const seen = { gate: new Stall(), reports: [] as Report[] };
  const spec = {
    imports: [workers('press', threads)],
    controllers: [
      ...controllers,
      answers('gate', (data, context) => seen.gate.script(data, context)),
      hears('report', (report) => void seen.reports.push(report)),
    ],
  };
  return Object.assign(seen, { spec });
}

/** The ids of the threads that answer. By the time that they have, they have read all sent before. */
export async function threadsOf(client: ClientKino) {
  const ids = await Promise.all(range(8).map(() => ask<number>(client, 'thread')));
  return [...new Set(ids)].toSorted((a, b) => a - b);
}

/** Threads that start from now until the test ends see this value. */
export function tellThreads(key: string, value: boolean) {
  setEnvironmentData(key, value);
  onTestFinished(() => setEnvironmentData(key, false));
}

/** The cell on which the `block` handler of threads that start from now waits. */
export function shareCell() {
  const cell = new Int32Array(new SharedArrayBuffer(4));
  setEnvironmentData('cell', cell);
  return cell;
}
