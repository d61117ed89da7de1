import { KinoModule } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { startApp } from '../../../support/cluster.js';
import { startFixture } from '../../../support/processes.js';
import { workerModule } from './press.js';

describe('forWorkers, given a class', () => {
  const rule = 'must be called while its file loads';

  it.each([
    ['as it loads', 'EXTRA'],
    ['without its codec', 'static kinoOptions = { codec }'],
    ['on the main thread only', rule],
    ['later', rule],
  ])('by a file %s, gives "%s"', async (way, outcome) => {
    const app = startFixture('workers/class-app', way);
    expect(await app.report('outcome')).toContain(outcome);
    expect(await app.exited).toEqual({ code: 0, signal: null });
    expect(app.stdout).toHaveLength(1);
  });
});

it.each([
  ['is not there', new URL('[object Module]', workerModule('press'))],
  ['has no node_modules', new URL('file:///nowhere/press.module.js')],
])("asks for the class if the module's file %s, as in a bundle", async (_, module) => {
  await expect(startApp({ imports: [KinoModule.forWorkers({ module })] })).rejects.toThrow(
    "give forWorkers the module's class",
  );
});
