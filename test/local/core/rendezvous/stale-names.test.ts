import { expect, it } from 'vitest';
import { callNewcomer, electedAmong, freeAddresses, startMember, startNode } from './members.js';

it('elects among members whose names lead nowhere, once a third has introduced them', async () => {
  const addresses = await freeAddresses(5);
  const ports = addresses.map((address) => address.split(':')[1]);
  const secret = 'a secret for moved members';
  // Only the first member listens at its entry in the list. The entries of the others are stale.
  const cluster = ports.slice(0, 3).map((port) => `localhost:${port}`);
  const start = (index: number, listen: string) =>
    startMember({ listen, advertise: cluster[index], cluster, secret });
  const first = await start(0, addresses[0]!);
  const moved = [await start(1, addresses[3]!), await start(2, `0.0.0.0:${ports[4]}`)];
  const caller = await startNode('caller', { rendezvous: cluster, secret });
  for (const rendezvous of addresses.slice(3))
    await callNewcomer(caller.client, { rendezvous, secret });

  await first.close();
  await electedAmong(moved);
  await callNewcomer(caller.client, { rendezvous: addresses[4], secret });
  expect(addresses.slice(3)).toContain(caller.joined.at(-1));
});
