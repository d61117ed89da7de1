import { expect, it } from 'vitest';
import type { ThreadedSettings } from '../../../fixtures/threaded-client.js';
import { useCluster } from '../../../support/cluster.js';
import { startFixture } from '../../../support/processes.js';

const cluster = useCluster('zeromq');

it.each(['throws', 'exits', 'is terminated', 'belongs to forWorkers'] as const)(
  'refuses a networked client in a worker thread that %s, and the process lives',
  async (ending) => {
    const { rendezvous } = cluster.options;
    const child = startFixture<ThreadedSettings>('threaded-client', { rendezvous, ending });
    expect(await child.report('said')).toMatch(/worker thread.*inject ClientKino.*child process/);
    expect(await child.report('ended')).toBe(true);
    expect(await child.exited).toEqual({ code: 0, signal: null });
  },
);
