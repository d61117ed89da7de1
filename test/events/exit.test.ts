import { expect, it } from 'vitest';
import { startFixture } from '../support/processes.js';
import { hears, onNetworks } from '../support/scripted.js';
import { range } from '../support/traffic.js';
import { until } from '../support/waiting.js';

onNetworks(
  'a script that awaits its events and calls process.exit()',
  (cluster) => {
    it.each([1, 4, 5_000])('delivers all %i of them', async (count) => {
      const heard: number[] = [];
      await cluster.serve('mail', [hears('event', ({ index }) => void heard.push(index))]);
      const script = startFixture('hasty-script', {
        rendezvous: cluster.options.rendezvous,
        count,
      });
      expect(await script.exited).toMatchObject({ code: 0 });
      await until(() => heard.length === count);
      expect(heard).toEqual(range(count));
    });
  },
  ['zeromq'],
);
