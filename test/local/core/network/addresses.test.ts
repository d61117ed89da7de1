import dns from 'node:dns/promises';
import { syncBuiltinESMExports } from 'node:module';
import { isIP } from 'node:net';
import { networkInterfaces } from 'node:os';
import { ClientKino, type KinoOptions } from 'nestjs-kino';
import { MemoryNetwork } from 'nestjs-kino/testing';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { bindRange, portRange } from '../../../../lib/core/network/address.js';
import type { Host } from '../../../../lib/core/network/network.js';
import { closeLater } from '../../../support/closing.js';
import { startApp, startRendezvous, useCluster } from '../../../support/cluster.js';
import { answering } from '../../../support/handlers.js';
import { logs } from '../../../support/logs.js';
import { freePortPair } from '../../../support/port-ranges.js';
import { freePort, occupyPort } from '../../../support/ports.js';
import { ask } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

const controllers = [answering('ping', () => 'pong')];
const hasIPv6 = Object.values(networkInterfaces()).some((all) =>
  all?.some(({ address }) => address === '::1'),
);

/** Gives the name `both.test` these records until the test ends. */
function setRecords(...ips: string[]): void {
  const { lookup } = dns;
  const records = ips.map((address) => ({ address, family: isIP(address) }));
  const spy = vi
    .spyOn(dns, 'lookup')
    .mockImplementation(async (name, options) =>
      name === 'both.test' ? (records as never) : lookup(name, options),
    );
  syncBuiltinESMExports();
  onTestFinished(() => {
    spy.mockRestore();
    syncBuiltinESMExports();
  });
}

describe('a range of ports', () => {
  it.each([
    [7500, '', 7500, 7500],
    [':7500', '', 7500, 7500],
    [0, '', 0, 0],
    [' 7500-7510 ', '', 7500, 7510],
    ['*:7500-7510', '0.0.0.0', 7500, 7510],
    ['tcp://my-host:7500/', 'my-host', 7500, 7500],
    ['[::1]:7500-7510', '::1', 7500, 7510],
  ])('is read from %j', (text, host, first, last) => {
    expect(bindRange(text, 'listen')).toEqual({ host, ports: { first, last } });
  });

  it.each(['7510-7500', '0-10', '7500-', '7500-70000', '1-2-3', 'a:1:2', '', 1.5, -1, [7500]])(
    'is not %j',
    (value) => {
      expect(() => portRange(value, 'ports')).toThrow(/"ports".*"7500-7510"/);
      expect(() => bindRange(value, 'listen')).toThrow(/"listen".*7500-7510/);
    },
  );

  it('cannot be advertised as one port', () => {
    const options = { rendezvous: '127.0.0.1:7400', listen: '7500-7510', advertise: 'a.test:7500' };
    expect(() => new ClientKino(options)).toThrow(/Give "advertise" only the host/);
  });
});

describe('on loopback', () => {
  const cluster = useCluster('zeromq', { newestFirst: true });

  it.each([
    ['tcp://', (port: string) => `tcp://127.0.0.1:${port}`],
    ['a name', (port: string) => `localhost:${port}`],
    [
      'an array whose first is down',
      (port: string, down: number) => [`127.0.0.1:${down}`, `127.0.0.1:${port}`],
    ],
    [
      'commas and spaces',
      (port: string, down: number) => ` 127.0.0.1:${down}, tcp://127.0.0.1:${port} `,
    ],
  ])('the rendezvous may be given with %s', async (_, spell) => {
    const rendezvous = spell(cluster.options.rendezvous.split(':')[1]!, await freePort());
    await cluster.app('pinged', { controllers, options: { rendezvous } });
    expect(await ask(await cluster.client(), 'ping')).toBe('pong');
  });

  it.runIf(hasIPv6)('everything works over IPv6', async () => {
    const { address: rendezvous } = closeLater(await startRendezvous({ listen: '[::1]:0' }));
    const app = closeLater(await startApp({ controllers, options: { service: 'a', rendezvous } }));
    expect(await ask(closeLater(new ClientKino({ rendezvous })), 'ping')).toBe('pong');
    expect(app.client.nodes()[0]?.address).toMatch(/^\[::1\]:\d+$/);
  });

  it.each([
    ['host and port', (port: number) => `127.0.0.1:${port}`],
    ['a port', (port: number) => port],
  ])('a node listens on the %s given, and frees it on closing', async (_, spell) => {
    const port = await freePort();
    const app = await cluster.app('pinged', { controllers, options: { listen: spell(port) } });
    const client = await cluster.client();
    expect(client.nodes()[1]?.address).toBe(`127.0.0.1:${port}`);
    expect(await ask(client, 'ping')).toBe('pong');
    await app.close();
    await (await occupyPort(port)).release();
  });

  it.each([
    ['no secret', undefined],
    ['two secrets', ['the current secret', 'the previous secret'] as const],
  ])('nodes with %s take the free ports of a range, and advertise them', async (_, secret) => {
    const { address: rendezvous } = closeLater(await startRendezvous({ secret }));
    const port = await freePortPair();
    const listen = `127.0.0.1:${port}-${port + 1}`;
    const options = { service: 'a', rendezvous, secret, listen, advertise: 'localhost' };
    const start = async () => closeLater(await startApp({ controllers, options }));
    const apps = [await start(), await start()];
    const client = closeLater(new ClientKino({ rendezvous, secret }));
    for (const [index, app] of apps.entries()) {
      expect(app.client.nodes()[0]?.address).toBe(`localhost:${port + index}`);
      expect(await ask(client.with({ node: app.id }), 'ping')).toBe('pong');
    }
    expect(await failureOf(start())).toMatchObject({
      code: 'EADDRINUSE',
      message: expect.stringContaining(`${listen}: every port is in use`),
    });
    await apps[0]!.close();
    expect((await start()).client.nodes()[0]?.address).toBe(`localhost:${port}`);
  });

  it('a node whose one port is in use suggests a range', async () => {
    const { address: listen, release } = await occupyPort();
    onTestFinished(release);
    await expect(cluster.client({ listen })).rejects.toThrow(/range such as "127.0.0.1:\d+-\d+"/);
  });

  it.runIf(hasIPv6).each([
    ['IPv4', '127.0.0.1:0'],
    ['IPv6', '[::1]:0'],
  ])('a peer whose name has both kinds of record is reached over %s', async (_, listen) => {
    setRecords('127.0.0.1', '::1');
    await cluster.app('pinged', { controllers, options: { listen, advertise: 'both.test' } });
    expect(await ask(await cluster.client(), 'ping')).toBe('pong');
  });

  it.runIf(hasIPv6)(
    'a peer is reached when another program answers at its first record',
    async () => {
      setRecords('127.0.0.1', '::1');
      const { port, release } = await occupyPort();
      onTestFinished(release);
      const options = { listen: `[::1]:${port}`, advertise: 'both.test' };
      await cluster.app('pinged', { controllers, options });
      expect(await ask(await cluster.client(), 'ping')).toBe('pong');
    },
  );

  it('peers dial what a node advertises', async () => {
    await cluster.app('pinged', { controllers, options: { advertise: 'localhost' } });
    const client = await cluster.client();
    expect(client.nodes()[1]?.address).toMatch(/^localhost:\d+$/);
    expect(await ask(client, 'ping')).toBe('pong');
  });

  it('a port in use stops a node and a rendezvous, which start once it is free', async () => {
    const { address: listen, release } = await occupyPort();
    const startNode = () => cluster.app('pinged', { controllers, options: { listen } });
    for (const start of [
      startNode,
      () => startRendezvous({ listen }),
      () => cluster.client({ listen }),
    ]) {
      expect(await failureOf(start())).toMatchObject({
        code: 'EADDRINUSE',
        message: expect.stringContaining(listen),
      });
    }
    await release();
    await startNode();
    expect(await ask(await cluster.client(), 'ping')).toBe('pong');
  });

  it('a node that takes another node for its rendezvous is told so', async () => {
    const { client } = await cluster.app('pinged', { controllers });
    await closeLater(new ClientKino({ rendezvous: client.nodes()[0]!.address })).connect();
    await until(() => logs.some((line) => /Cannot reach.*node, not to a rendezvous/.test(line)));
    expect(await ask(await cluster.client(), 'ping')).toBe('pong');
  });

  it.each(['0.0.0.0:0', '*:0', '[::]:0'])(
    'listening on %s without a secret is refused',
    async (listen) => {
      const remedy = /Refusing to listen.*"secret".*"insecure: true"/;
      await expect(cluster.app('pinged', { controllers, options: { listen } })).rejects.toThrow(
        remedy,
      );
      await expect(startRendezvous({ listen })).rejects.toThrow(remedy);
    },
  );
});

describe('with a rendezvous on another host', () => {
  const OWN_IP = '192.0.2.2';

  /** Hosts that exist in memory only: no socket is opened. */
  async function start(options: KinoOptions, overrides: Partial<Host> = {}) {
    const memory = new MemoryNetwork();
    const network: KinoOptions['network'] = {
      attach: async (settings) => ({
        ...(await memory.attach(settings)),
        resolve: async (address) => [address],
        interfaceToward: async () => OWN_IP,
        ...overrides,
      }),
    };
    const { address: rendezvous } = closeLater(
      await startRendezvous({
        listen: '192.0.2.1:7400',
        network,
        insecure: true,
        secret: options.secret,
      }),
    );
    const app = await startApp({
      controllers,
      options: { service: 'a', rendezvous, network, ...options },
    });
    return closeLater(app).client.nodes()[0]!.address;
  }

  it('a node listens toward the first record of the rendezvous that it has a route to', async () => {
    const address = await start(
      { insecure: true, listen: 5000 },
      {
        resolve: async (name) => [name, { host: '2001:db8::1', port: name.port }],
        interfaceToward: async ({ host }) =>
          isIP(host) === 6 ? '2001:db8::2' : Promise.reject(new Error('ENETUNREACH')),
      },
    );
    expect(address).toBe('[2001:db8::2]:5000');
  });

  it('a node refuses to start without a secret', async () => {
    await expect(start({})).rejects.toThrow(/Refusing to listen on 192\.0\.2\.2.*"secret"/);
  });

  it.each([
    [{ secret: 'shared' }, /^192\.0\.2\.2:\d+$/],
    [{ insecure: true }, /^192\.0\.2\.2:\d+$/],
    [{ insecure: true, listen: 5000 }, /^192\.0\.2\.2:5000$/],
    [{ insecure: true, listen: '5000-5010' }, /^192\.0\.2\.2:5000$/],
    [{ insecure: true, listen: '0.0.0.0:5000' }, /^192\.0\.2\.2:5000$/],
    [{ insecure: true, listen: '*:5000', advertise: 'a.test' }, /^a\.test:5000$/],
    [{ insecure: true, listen: '*:5000', advertise: 'a.test:6000' }, /^a\.test:6000$/],
  ])('a node with %j advertises %s', async (options, address) => {
    expect(await start(options)).toMatch(address);
  });

  it.each([
    [{ advertise: '127.0.0.1:5000' }, /"advertise".*loopback/],
    [{ advertise: 'localhost' }, /"advertise".*loopback/],
    [{ listen: '127.0.0.1:5000' }, /"listen".*loopback/],
  ])('a node with %j is refused', async (options, message) => {
    await expect(start({ insecure: true, ...options })).rejects.toThrow(message);
  });
});
