import { Readable } from 'node:stream';
import { ActorResult, create } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { workers } from '../features/threads/press.js';
import { startBridge, useNetwork } from '../features/relay/networks.js';
import { Book, Pay, Release, WholeCall } from '../../fixtures/workers/whole-call.module.js';
import { closeLater } from '../../support/closing.js';
import { startApp } from '../../support/cluster.js';
import { handles } from '../../support/scripted.js';
import { ask, range, tell } from '../../support/traffic.js';
import { failureOf, until } from '../../support/waiting.js';

const [near, far] = [useNetwork('near'), useNetwork('far')];
const released: string[] = [];
const own = [
  handles(Book, () => [create(Pay, {}), ActorResult.undo(create(Release, { what: 'near' }))]),
  handles(Release, ({ what }) => void released.push(what)),
];

const SET_UPS = {
  'a thread': async () =>
    closeLater(await startApp({ imports: [workers('whole-call')], controllers: own })),
  async 'a bridge'() {
    const [app, other] = await Promise.all([near.app('shop', own), far.app('bank', [WholeCall])]);
    await Promise.all([
      startBridge(far, near, ['whole.nested', 'whole.request', 'whole.event', 'whole.upload', Pay]),
      startBridge(near, far, [Release]),
    ]);
    await Promise.all([app.client.waitForRoutes([Pay]), other.client.waitForRoutes([Release])]);
    return app;
  },
};

it('bars an undo message that the far network handles and does not share', async () => {
  const [app] = await Promise.all([
    near.app('shop', own),
    far.app('bank', [WholeCall, handles(Release, () => {})]),
  ]);
  await startBridge(far, near, [Pay]);
  const error = await failureOf(app.hub.request(create(Book, {}), { expect: Book }));
  expect(error.message).toBe('"whole.release@1" does not cross this bridge.');
});

describe.each(Object.entries(SET_UPS))('across %s', (_, start) => {
  it('context, retries, uploads and undo all work', async () => {
    const { client, hub } = await start();
    expect(await ask(client.with({ metadata: { tenant: 'a' } }), 'whole.nested')).toEqual({
      tenant: 'a',
    });
    expect(await ask(client.with({ retry: { attempts: 3, delayMs: 1 } }), 'whole.request')).toBe(3);
    await tell(client.with({ receipt: true }), 'whole.event');

    const body = Readable.from(range(300).map(() => Buffer.alloc(10_000)));
    expect(await ask(client.with({ body }), 'whole.upload')).toBe(3_000_000);
    async function* cut() {
      yield Buffer.alloc(1);
      throw new Error('disk');
    }
    expect((await failureOf(ask(client.with({ body: cut() }), 'whole.upload'))).message).toContain(
      'disk',
    );

    released.length = 0;
    await hub.sendOneWay(create(Book, {}));
    await until(() => released.length === 2);
    expect(released).toEqual(['far', 'near']);
    await until(() => client.stats().inbox.messages === 0 && client.stats().outbox.bytes === 0);
  });
});
