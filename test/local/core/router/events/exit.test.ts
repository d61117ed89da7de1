import { expect, it } from 'vitest';
import { startFixture } from '../../../../support/processes.js';
import { hears, onNetworks } from '../../../../support/scripted.js';
import { range } from '../../../../support/traffic.js';
import { until } from '../../../../support/waiting.js';

onNetworks(
  'a script that awaits its events and calls process.exit()',
  (cluster) => {
    it.each([1, 4, 5_000])('delivers all %i of them', async (count) => {
      const heard: number[] = [];
      await cluster.serve('mail', [hears('event', ({ index }) => void heard.push(index))]);
      const script = startFixture('hasty-script', {
        ...cluster.options,
        count,
      });
      expect(await script.exited).toMatchObject({ code: 0 });
      await until(() => heard.length === count);
      expect(heard).toEqual(range(count));
    });

    it('reports those that it still keeps for a listener that restarts', async () => {
      await (await cluster.serve('audit', [hears('event', () => {})])).close();
      const script = startFixture('hasty-script', {
        rendezvous: cluster.options.rendezvous,
        count: 3,
      });
      await script.exited;
      expect(script.stderr.join()).toContain('exited with messages unsent: 3 of "event" for "');
      expect(script.stdout.join()).toMatch(/Dead letter on "event" \(CLOSED\).*messageId client-/);
      expect(await script.report('deadLetter')).toMatchObject({ message: { index: 0 } });
    });

    it.each([false, true])('reports those that a worker keeps (it dies: %s)', async (dies) => {
      await (await cluster.serve('audit', [hears('event', () => {})])).close();
      const script = startFixture('hasty-threads', {
        rendezvous: cluster.options.rendezvous,
        dies,
      });
      await script.exited;
      expect(script.stderr.join()).toContain('exited with messages unsent: 3 of "event" for "');
      expect(await script.report('deadLetter')).toMatchObject({ message: { index: 0 } });
    });
  },
  ['zeromq'],
);
