const { Test } = require('@nestjs/testing');
const { KinoModule } = require('nestjs-kino');
const { TestNetwork } = require('nestjs-kino/testing');
const { Delivered, DepotController, Parcel, someParcel } = require('./out/apps.js');

let network;
beforeEach(() => void (network = new TestNetwork()));
afterEach(() => network.close());

it('runs an app on a test network, and records what is sent', async () => {
  const imports = [KinoModule.forRoot({ service: 'depot', rendezvous: undefined })];
  await network.start(Test.createTestingModule({ imports, controllers: [DepotController] }));
  const client = network.client({ service: 'shop' });
  const { sender } = await client.request(someParcel(), { expect: Delivered });
  await network.idle();
  expect(sender).toBe('shop');
  expect(network.sent(Parcel).map(({ message }) => message)).toStrictEqual([someParcel()]);
});

it('fails a call whose stub crashes', async () => {
  await network.stub(Parcel, () => network.crash('depot'), { service: 'depot' });
  await expect(network.client().request(someParcel())).rejects.toMatchObject({ code: 'PEER_LOST' });
});
