import { Readable } from 'node:stream';
import { ActorResult, create, KinoMessage } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { Arrived, Relay } from '../fixtures/messages.js';
import { closeLater } from '../support/closing.js';
import { startApp, startRendezvous } from '../support/cluster.js';
import { handles } from '../support/scripted.js';
import { ask, Order } from '../support/traffic.js';
import { failureOf, until } from '../support/waiting.js';
import { startReleased } from './released.js';

@KinoMessage('undo')
class Undo {}

it('passes bodies and undo messages to a released node', async () => {
  const { address: rendezvous } = closeLater(await startRendezvous());
  await startReleased('worker', { rendezvous, service: 'old' }).report('ready');
  let undone = 0;
  const next = create(Relay, { index: 0, path: ['new'] });
  const controllers = [
    handles(Order, () => [ActorResult.to(next, { to: 'old' }), ActorResult.undo(create(Undo, {}))]),
    handles(Relay, () => Promise.reject(new Error('no'))),
    handles(Undo, () => void undone++),
  ];
  const { client, hub } = closeLater(
    await startApp({ options: { rendezvous, service: 'new' }, controllers }),
  );
  expect(await ask(client.with({ body: Readable.from(['a']) }), 'call', 1)).toMatchObject({
    index: 1,
  });
  const flow = hub.request(create(Order, { id: 1 }), { expect: Arrived });
  expect((await failureOf(flow)).code).toBe('HANDLER_FAILED');
  await until(() => undone === 1);
});
