import { Readable } from 'node:stream';
import { ActorResult, create, KinoMessage } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { Arrived, Relay } from '../fixtures/messages.js';
import { closeLater } from '../support/closing.js';
import { startApp, startRendezvous } from '../support/cluster.js';
import { answers, handles } from '../support/scripted.js';
import { ask, Order, range } from '../support/traffic.js';
import { failureOf, until } from '../support/waiting.js';
import { startReleased } from './released.js';

@KinoMessage('undo')
class Undo {}

it('keeps bodies and undo messages from a released node, with a clear error or another replica', async () => {
  const { address: rendezvous } = closeLater(await startRendezvous());
  await startReleased('worker', { rendezvous, service: 'old' }).report('ready');
  let undone = 0;
  const next = create(Relay, { index: 0, path: [] });
  const controllers = [
    handles(Order, () => [next, ActorResult.undo(create(Undo, {}))]),
    handles(Undo, () => void undone++),
  ];
  const { client, hub } = closeLater(
    await startApp({ options: { rendezvous, service: 'new' }, controllers }),
  );
  const upload = () => ask(client.with({ body: Readable.from(['a']) }), 'call', 1);
  const tooOld = { code: 'UNAVAILABLE', message: expect.stringContaining('too old') };

  expect(await failureOf(upload())).toMatchObject({ ...tooOld, mayHaveRun: false });
  expect(await failureOf(hub.request(create(Order, { id: 1 }), { expect: Arrived }))).toMatchObject(
    tooOld,
  );
  await until(() => undone === 1);
  expect(await ask(client.with({ retry: { attempts: 2 } }), 'call', 1)).toMatchObject({ index: 1 });

  const options = { rendezvous, service: 'old' };
  const replica = closeLater(
    await startApp({ options, controllers: [answers('call', () => 'new')] }),
  );
  await client.waitForRoutes(['call'], { node: replica.id });
  expect(await Promise.all(range(6).map(upload))).toEqual(Array(6).fill('new'));
  expect(client.stats().counters.peersLost).toBe(0);
});
