import 'reflect-metadata';
import { addExtension, pack, unpack } from 'msgpackr';
import { expect, it } from 'vitest';

class Point {
  x = 1;
}

/** Takes over every class and every extension type that payloads use. */
function registerExtensions() {
  const classes = [Date, Map, Set, Buffer, Uint8Array, Float64Array, Point];
  for (const [index, type] of [0xff, 0x73, 0x74, 0x42, 1, 2, 75].entries()) {
    addExtension({ Class: classes[index]!, type, write: () => 'mine', read: () => new Point() });
  }
}

// The package has to load after the first registration, so it cannot be imported at the top.
registerExtensions();
const { startApp } = await import('../../../support/cluster.js');
const { echoing, parcelOf } = await import('./parcel.js');

it("leaves an app's msgpackr extensions alone, and is not changed by them", async () => {
  expect(unpack(pack(new Point()))).toStrictEqual(new Point());
  const { hub, close } = await startApp({ controllers: echoing().controllers });
  const bytes = [Buffer.of(1), Uint8Array.of(2), Float64Array.of(0.5)];
  const parcel = parcelOf([new Date(5), new Map([[1, 2]]), new Set([3]), 10n ** 30n, bytes]);
  try {
    expect(await hub.request(parcel)).toStrictEqual(parcel);
    registerExtensions();
    expect(await hub.request(parcel)).toStrictEqual(parcel);
  } finally {
    await close();
  }
});
