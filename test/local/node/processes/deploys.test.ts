import { describe, expect, it } from 'vitest';
import { range } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';
import { startLoad, useWorkers } from './workers.js';

describe('a rolling restart by SIGTERM, under load', () => {
  const cluster = useWorkers();

  it.each(['pure', 'hybrid'] as const)(
    'fails no call of a %s app, and repeats none',
    async (kind) => {
      const client = await cluster.client();
      const start = () => cluster.worker(client, { kind });
      const old = await Promise.all([start(), start(), start()]);
      const load = startLoad(client, 'save');
      const serves = ({ id }: { id: string }) =>
        until(() => load.replies.includes(id) || load.errors.length > 0);

      const fresh = [];
      for (const replica of old) {
        await serves(replica);
        expect(await replica.stop('SIGTERM')).toEqual({ code: null, signal: 'SIGTERM' });
        fresh.push(await start());
      }
      await Promise.all(fresh.map(serves));
      const { sent, errors } = await load.stop();
      expect(errors).toEqual([]);

      await Promise.all(fresh.map((replica) => replica.stop('SIGTERM')));
      const all = [...old, ...fresh];
      const saved = await Promise.all(all.map((replica) => replica.report<number[]>('saved')));
      expect(saved.flat().toSorted((a, b) => a - b)).toEqual(range(sent));
      expect(all.flatMap(({ stderr }) => stderr)).toEqual([]);
    },
  );
});
