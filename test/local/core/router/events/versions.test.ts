import { create, KinoMessage } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { handles, onNetworks } from '../../../../support/scripted.js';
import { until } from '../../../../support/waiting.js';

@KinoMessage('placed')
class PlacedV1 {
  id!: number;
}

@KinoMessage('placed', { version: 2 })
class PlacedV2 {
  id!: number;
}

const [v1, v2] = [create(PlacedV1, { id: 1 }), create(PlacedV2, { id: 1 })];

onNetworks('an event of a version that a service does not hear', (cluster) => {
  async function startAll({ hasNewListener = true } = {}) {
    await cluster.serve('mail', [handles(PlacedV1, () => {})]);
    if (hasNewListener)
      await cluster.serve('audit', [handles(PlacedV1, () => {}), handles(PlacedV2, () => {})]);
    return cluster.serve('orders');
  }

  it.each([true, false])(
    'is one dead letter that names the service and both versions (others hear it: %s)',
    async (hasNewListener) => {
      const { hub, deadLetters, server } = await startAll({ hasNewListener });
      await hub.emit(v2);
      await until(() => server.stats().outbox.bytes === 0);
      expect(deadLetters).toMatchObject([{ service: 'mail', route: 'placed@2', message: v2 }]);
      expect(deadLetters[0]!.error.message).toContain(
        '"mail" listens to "placed@1", but this node sends only "placed@2"',
      );
    },
  );

  it.each([
    ['before', [v1, v2]],
    ['just after', [v2, v1]],
  ])('is none if its producer emits that version %s', async (_, events) => {
    const { hub, deadLetters, server } = await startAll();
    for (const event of events) await hub.emit(event, { receipt: true });
    await until(() => server.stats().outbox.bytes === 0);
    expect(deadLetters).toEqual([]);
  });

  it('fails receipts from the first dead letter on, until the producer emits that version', async () => {
    const { hub, deadLetters } = await startAll();
    await hub.emit(v2, { receipt: true });
    await until(() => deadLetters.length === 1);
    await expect(hub.emit(v2, { receipt: true })).rejects.toMatchObject({
      code: 'NO_ROUTE',
      message: expect.stringContaining('"mail" listens to "placed@1"'),
      mayHaveRun: true,
    });
    for (const event of [v1, v2]) await hub.emit(event, { receipt: true });
  });

  it('is reported by a producer that closes at once', async () => {
    const { hub, deadLetters, close } = await startAll();
    await hub.emit(v2);
    await close();
    expect(deadLetters).toMatchObject([{ service: 'mail' }]);
  });
});
