import { deepStrictEqual } from 'node:assert';
import { firstValueFrom } from 'rxjs';
import { Delivered, someParcel, startApps } from './apps.js';

async function main(): Promise<void> {
  const { hub, client, close } = await startApps({ rendezvous: process.argv[2] });
  const sum = await firstValueFrom(client.send<number>({ cmd: 'sum' }, [1, 2, 3, 4, 5]));
  const { parcel, sender } = await hub.request(someParcel(), { expect: Delivered });
  deepStrictEqual(parcel, someParcel());
  console.log(`The sum is ${sum}, and a parcel from ${sender} reached ${parcel.to.city}.`);
  await close();
}

void main();
