import { describe, expect, it, onTestFinished } from 'vitest';
import type { ClosingSettings } from '../../../fixtures/closing-app.js';
import { startApp, startRendezvous } from '../../../support/cluster.js';
import { startFixture } from '../../../support/processes.js';
import { answers } from '../../../support/scripted.js';

/** Longer than the test, so that a timer left behind would keep the process past its end. */
const LONG = { timeoutMs: 600_000, routeTimeoutMs: 600_000, gracePeriodMs: 600_000 };

async function expectCleanExit(settings: ClosingSettings, outcomes: string[]) {
  const child = startFixture('closing-app', { ...LONG, ...settings });
  expect(await child.report('outcomes')).toEqual(outcomes);
  expect(await child.report('handles')).toEqual([]);
  expect(await child.exited).toEqual({ code: 0, signal: null });
}

describe.each(['pure', 'hybrid', 'bare'] as const)('a closed %s app', (kind) => {
  describe.each([
    ['without', {}],
    ['with', { secret: 'a secret that only this test uses' }],
  ])('%s a secret', (_, security) => {
    it('leaves no handle open, and its process ends by itself', async () => {
      const { address: rendezvous, close } = await startRendezvous(security);
      onTestFinished(close);
      const peer = await startApp({
        options: { ...security, rendezvous, service: 'peer' },
        controllers: [answers('ping', () => 'pong')],
      });
      onTestFinished(peer.close);
      const settings = { ...security, kind, rendezvous, service: 'echo', calls: ['echo', 'ping'] };
      await expectCleanExit(settings, ['echo', 'pong', 'CLOSED']);
    });

    it('does so while its rendezvous is down', async () => {
      const { address: rendezvous, close } = await startRendezvous(security);
      await close();
      await expectCleanExit({ ...security, kind, rendezvous, service: 'echo', calls: [] }, [
        'CLOSED',
      ]);
    });
  });
});

it('ends the process of a closed network of one', async () => {
  await expectCleanExit({ kind: 'pure', calls: ['echo'] }, ['echo', 'CLOSED']);
});
