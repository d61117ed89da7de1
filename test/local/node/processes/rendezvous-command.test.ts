import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { ClientKino } from 'nestjs-kino';
import { describe, expect, it, onTestFinished } from 'vitest';
import { startKino, startRendezvousProcess } from '../../../support/processes.js';
import { recorded } from '../../../support/scripted.js';
import { until } from '../../../support/waiting.js';

/** It must fail with one line, and no stack. */
async function complaintAbout(listen: string) {
  const child = startKino(['rendezvous', '--listen', listen]);
  expect(await child.exited).toEqual({ code: 1, signal: null });
  expect(child.stdout).toEqual([]);
  expect(child.stderr).toEqual([expect.stringMatching(/^kino: /)]);
  return child.stderr[0];
}

describe('kino rendezvous', () => {
  it.each([
    ['SIGTERM', undefined],
    ['SIGINT', 'a secret that only this test uses'],
  ] as const)('introduces nodes, and ends on %s while they are there', async (signal, secret) => {
    const child = await startRendezvousProcess('127.0.0.1:0', { KINO_SECRET: secret });
    expect(child.address).toMatch(/^127\.0\.0\.1:[1-9]\d*$/);
    const join = async () => {
      const client = new ClientKino({ rendezvous: child.address, ...(secret && { secret }) });
      onTestFinished(() => client.close());
      await client.connect();
      return client;
    };
    const [first, second] = [await join(), await join()];
    await until(() => first.nodes().some(({ id }) => id === second.nodeId));

    const losses = recorded(first, 'rendezvousLost');
    expect(await child.stop(signal)).toEqual({ code: 0, signal: null });
    expect(child.stderr).toEqual([]);
    await until(() => losses.length > 0);
  });

  it.each(['nonsense', '127.0.0.1:99999', 'http://127.0.0.1:0'])(
    'names the malformed address %s',
    async (listen) => {
      const complaint = await complaintAbout(listen);
      expect(complaint).toContain(listen);
      expect(complaint).toContain('must be an address');
    },
  );

  it('says that a port is in use', async () => {
    const squatter = createServer().listen(0, '127.0.0.1');
    onTestFinished(() => void squatter.close());
    await once(squatter, 'listening');
    const listen = `127.0.0.1:${(squatter.address() as AddressInfo).port}`;
    const complaint = await complaintAbout(listen);
    expect(complaint).toContain(listen);
    expect(complaint).toContain('in use');
  });
});
