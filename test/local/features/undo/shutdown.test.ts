import { ActorResult, create } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { logs } from '../../../support/logs.js';
import { handles, onNetworks, Stall } from '../../../support/scripted.js';
import { Charge, Order, Ship } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

onNetworks('a step that still waits when its node shuts down', (cluster) => {
  it.each(['away', 'blocked'])(
    'is undone by another replica, if its service is %s',
    async (how) => {
      const undone: unknown[] = [];
      const controllers = () => [
        handles(Order, ({ id }) => [
          create(Charge, { id }),
          ActorResult.undo(create(Ship, { id })),
        ]),
        handles(Ship, ({ id }) => void undone.push(id)),
      ];
      const leaving = await cluster.serve('stock', controllers(), {
        gracePeriodMs: 400,
        restartGraceMs: 60_000,
      });
      const staying = await cluster.serve('stock', controllers());
      const charges = new Stall();
      const cards = await cluster.serve('cards', [
        handles(Charge, charges.script, { threshold: { messages: 1 } }),
      ]);
      if (how === 'away') await cards.close();
      else await leaving.hub.sendOneWay(create(Order, { id: 1 })).then(() => charges.run(1));
      await leaving.hub.sendOneWay(create(Order, { id: 2 }));
      await until(() => leaving.server.stats().outbox.waiting === 1);

      await leaving.close();
      expect([undone, staying.server.stats().counters.received]).toEqual([[2], 1]);
      const [{ route, messageId, correlationId }] = leaving.deadLetters as any;
      expect(route).toBe('charge@1');
      expect(leaving.deadLetters.map((letter) => letter.route)).not.toContain('ship@1');
      expect(logs.join()).toContain(`[messageId ${messageId}, correlationId ${correlationId}]`);
    },
  );
});
