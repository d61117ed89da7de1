import { Readable } from 'node:stream';
import { ActorResult, create, KinoMessage } from 'nestjs-kino';
import { MemoryNetwork } from 'nestjs-kino/testing';
import { expect, it } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { startApp, startRendezvous } from '../../../support/cluster.js';
import { answers, handles } from '../../../support/scripted.js';
import { ask, Receipt } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

@KinoMessage('book')
class Book {}
@KinoMessage('pay')
class Pay {}
@KinoMessage('release')
class Release {}

/** The same network, on which a node's greetings list no features. */
function withoutFeatures(network: MemoryNetwork) {
  const mute = (connection) => ({
    close: () => connection.close(),
    send(frame: Buffer) {
      const text = frame.toString('latin1').replace(/^(KINO.*"features":)\[.*?\]/, '$1[]');
      connection.send(Buffer.from(text, 'latin1'));
    },
  });
  return {
    async attach(settings) {
      const host = await network.attach(settings);
      const listen = (address, accept) => host.listen(address, (each) => accept(mute(each)));
      return { ...host, listen };
    },
  };
}

it('tells a caller that a peer lacks the feature which its message needs', async () => {
  const network = new MemoryNetwork();
  const { address: rendezvous } = closeLater(await startRendezvous({ network }));
  let undone = 0;
  const start = async (service, own, controllers) =>
    closeLater(await startApp({ options: { rendezvous, service, network: own }, controllers }));
  await start('old', withoutFeatures(network), [
    answers('call', () => 'answered'),
    handles(Pay, () => create(Receipt, { id: 1 })),
  ]);
  const { client, hub } = await start('new', network, [
    handles(Book, () => [create(Pay, {}), ActorResult.undo(create(Release, {}))]),
    handles(Release, () => void undone++),
  ]);

  const tooOld = { code: 'UNAVAILABLE', message: expect.stringContaining('too old') };
  const upload = ask(client.with({ body: Readable.from(['a']) }), 'call');
  expect(await failureOf(upload)).toMatchObject({ ...tooOld, mayHaveRun: false });
  expect(await failureOf(hub.request(create(Book, {}), { expect: Receipt }))).toMatchObject(tooOld);
  await until(() => undone === 1);
  expect(await ask(client, 'call')).toBe('answered');
});
