// Jest gives each test file a realm of its own, with its own Date, Map and Error, and loads every
// module again. The zeromq addon is loaded only once, so the second file is the harder case.
const { KinoError } = require('nestjs-kino');
const { firstValueFrom } = require('rxjs');
const { Address, Delivered, Refused, someParcel, startApps } = require('./out/apps.js');

module.exports = function scenarios(options) {
  let apps;
  beforeAll(async () => {
    apps = await startApps(options);
  });
  afterAll(() => apps?.close());

  it('answers a pattern', async () => {
    expect(await firstValueFrom(apps.client.send({ cmd: 'sum' }, [1, 2, 3, 4, 5]))).toBe(15);
  });

  it("delivers a typed payload as instances of this realm's classes", async () => {
    const { parcel } = await apps.hub.request(someParcel(), { expect: Delivered });
    expect(parcel).toStrictEqual(someParcel());
    expect(parcel.sentAt).toBeInstanceOf(Date);
    expect(parcel.weights).toBeInstanceOf(Map);
    expect(parcel.label).toBeInstanceOf(Buffer);
    expect(parcel.to).toBeInstanceOf(Address);
  });

  it("rejects with a handler's failure", async () => {
    const reply = apps.hub.request(new Refused());
    await expect(reply).rejects.toBeInstanceOf(KinoError);
    await expect(reply).rejects.toMatchObject({
      code: 'HANDLER_FAILED',
      details: { message: 'no room' },
    });
  });
};
