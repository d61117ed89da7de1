import { ClientKino, type KinoOptions } from 'nestjs-kino';
import { describe, expect, it, onTestFinished } from 'vitest';
import { startLoad } from '../../../node/processes/workers.js';
import { closeLater } from '../../../../support/closing.js';
import { startApp, startRendezvous } from '../../../../support/cluster.js';
import { answering } from '../../../../support/handlers.js';
import { logs } from '../../../../support/logs.js';
import { freePortPair } from '../../../../support/port-ranges.js';
import { freePort, occupyPort } from '../../../../support/ports.js';
import { ask, range } from '../../../../support/traffic.js';
import { until } from '../../../../support/waiting.js';
import { move, pathsOf, ping, SECRET } from './traffic.js';

async function startPair(server: KinoOptions = {}, caller: KinoOptions = {}) {
  const { secret } = server;
  const { address: rendezvous } = closeLater(await startRendezvous({ secret }));
  const seen: number[] = [];
  const controllers = [
    answering('ping', () => 'pong'),
    answering('echo', (data) => data),
    answering('note', (index) => seen.push(index)),
  ];
  const app = closeLater(
    await startApp({ options: { rendezvous, service: 'echo', ...server }, controllers }),
  );
  const client = closeLater(new ClientKino({ rendezvous, secret, ...caller }));
  return { app, client, seen };
}

const isBound = (port: number) =>
  occupyPort(port).then(
    ({ release }) => release().then(() => false),
    () => true,
  );

describe('a link', () => {
  it.each([
    ['no secret', undefined, undefined],
    ['a secret', SECRET, SECRET],
    ['two secrets, of which the caller has the older', ['a newer secret', SECRET], SECRET],
  ])('with %s moves under load, and keeps its order', async (_, secret, callerSecret) => {
    const { app, client, seen } = await startPair({ secret }, { secret: callerSecret });
    const load = startLoad(client, 'note');
    await until(() => [client, app.client].flatMap(pathsOf).join() === 'direct,direct');
    const before = seen.length;
    await until(() => seen.length > before + 500);
    const { sent, errors } = await load.stop();
    expect([errors, seen]).toEqual([[], range(sent)]);

    const large = 'é'.repeat(2_000_000);
    expect((await ask(client, 'echo', large)) === large).toBe(true);
    expect(pathsOf(client)).toEqual(['direct']);
  });

  it('that carries a few calls never opens the port', async () => {
    const fastPath = await freePort();
    const { client } = await startPair({ fastPath });
    await ping(client, 5);
    expect(client.stats().links).toMatchObject([{ path: 'zeromq' }]);
    expect(client.stats().links[0]).not.toHaveProperty('pathProblem');
    expect(await isBound(fastPath)).toBe(false);
  });

  it.each([
    ['its server', false, true],
    ['its caller', true, false],
  ])('stays on ZeroMQ if %s has fastPath: false', async (_, atServer, atCaller) => {
    const { app, client } = await startPair({ fastPath: atServer }, { fastPath: atCaller });
    await ping(client, 200);
    expect([client, app.client].flatMap(pathsOf)).toEqual(['zeromq', 'zeromq']);
    const [{ pathProblem }] = (atServer ? app.client : client).stats().links;
    expect(pathProblem).toBe('its other end has no fast path');
  });
});

describe('the option fastPath', () => {
  it('fixes the port, which is let go when the node closes', async () => {
    const fastPath = await freePort();
    const { app, client } = await startPair({ fastPath });
    await move(client);
    expect(await isBound(fastPath)).toBe(true);
    await app.close();
    expect(await isBound(fastPath)).toBe(false);
  });

  it('takes the first free port of a range', async () => {
    const port = await freePortPair();
    onTestFinished((await occupyPort(port)).release);
    const { client } = await startPair({ fastPath: `${port}-${port + 1}` });
    await move(client);
    expect(await isBound(port + 1)).toBe(true);
  });

  it('leaves links on ZeroMQ while its port is taken, and says so once', async () => {
    const { port, release } = await occupyPort();
    onTestFinished(release);
    const { app, client } = await startPair({ fastPath: port });
    await ping(client, 300);
    expect(app.client.stats().links).toMatchObject([
      { path: 'zeromq', pathProblem: expect.stringContaining('EADDRINUSE') },
    ]);
    expect(logs.filter((line) => line.includes('"fastPath"'))).toHaveLength(1);
    await release();
    await move(client);
  });

  // Only Linux gives the whole of 127.0.0.0/8 to the loopback interface.
  it.runIf(process.platform === 'linux')('binds only the address of listen', async () => {
    const fastPath = await freePort();
    const { client } = await startPair({ listen: '127.0.0.2:0', fastPath });
    await move(client);
    expect(await isBound(fastPath)).toBe(false);
  });

  it.each([-1, 0, '1', 1.5, 65_536, '7610-7600', '0-5', 'yes', '0.0.0.0:7600', {}])(
    'refuses %j',
    (fastPath) => {
      expect(() => new ClientKino({ fastPath } as KinoOptions)).toThrow(/fastPath.*a port/);
    },
  );

  it('refuses the port of listen', () => {
    const options = { rendezvous: '127.0.0.1:7400', listen: 7500, fastPath: 7500 };
    expect(() => new ClientKino(options)).toThrow('a port of its own');
  });
});
