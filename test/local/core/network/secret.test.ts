import { once } from 'node:events';
import { connect, createServer, type AddressInfo } from 'node:net';
import { inspect } from 'node:util';
import { ClientKino, KinoModule, RendezvousModule, ServerKino } from 'nestjs-kino';
import { afterAll, afterEach, beforeAll, describe, expect, it } from 'vitest';
import { curveKeyPair, Dealer } from 'zeromq';
import { deriveKeys, type KeyPair } from '../../../../lib/core/network/zmq/curve-keys.js';
import { closeLater } from '../../../support/closing.js';
import { compile, startApp, startRendezvous } from '../../../support/cluster.js';
import { answering } from '../../../support/handlers.js';
import { logs } from '../../../support/logs.js';
import { freePort } from '../../../support/ports.js';
import { ask } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

const SECRET = 'correct horse battery staple';
const WRONG = 'wrong horse';

const controllers = [answering('echo', (data) => data)];

afterEach(() => expect(logs.join('\n')).not.toContain('horse'));

/** Forwards connections to a loopback port, and keeps every byte that passes. */
async function startTap(port: number) {
  const chunks: Buffer[] = [];
  const server = createServer((near) => {
    const far = connect(port, '127.0.0.1');
    for (const [from, to] of [
      [near, far],
      [far, near],
    ] as const) {
      from.on('data', (chunk) => chunks.push(chunk)).on('error', () => to.destroy());
      from.pipe(to);
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  closeLater(server);
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { address, text: () => Buffer.concat(chunks).toString('latin1') };
}

describe('a network with a secret', () => {
  let rendezvous: Awaited<ReturnType<typeof startRendezvous>>;
  let echo: Awaited<ReturnType<typeof startApp>>;
  const member = (secret = SECRET) =>
    closeLater(new ClientKino({ rendezvous: rendezvous.address, secret }));

  beforeAll(async () => {
    rendezvous = await startRendezvous({ secret: SECRET });
    const options = { service: 'echo', rendezvous: rendezvous.address, secret: SECRET };
    echo = await startApp({ controllers, options });
  });

  afterAll(async () => {
    await echo.close();
    await rendezvous.close();
  });

  it('admits whoever holds it, even with a line break from a file', async () => {
    expect(await ask(member(), 'echo', 1)).toBe(1);
    expect(await ask(member(`${SECRET}\n`), 'echo', 2)).toBe(2);
  });

  it.each([
    ['the rendezvous', () => rendezvous.address],
    ['a node', () => echo.client.nodes()[0]!.address],
  ])('refuses a client that knows only the public key of %s', async (_, address) => {
    const { server, client } = await deriveKeys(SECRET);
    async function handshake({ publicKey, secretKey }: KeyPair) {
      const keys = { curvePublicKey: publicKey, curveSecretKey: secretKey };
      const socket = closeLater(
        new Dealer({ linger: 0, curveServerKey: server.publicKey, ...keys }),
      );
      const outcome = new Promise((resolve) => {
        for (const type of ['handshake', 'handshake:error:auth'] as const) {
          socket.events.on(type, () => resolve(type));
        }
      });
      socket.connect(`tcp://${address()}`);
      return outcome;
    }
    expect(await handshake(curveKeyPair())).toBe('handshake:error:auth');
    await until(() => logs.some((line) => /Refused a connection.*secret/.test(line)));
    expect(await handshake(client)).toBe('handshake');
    expect(await ask(member(), 'echo', 1)).toBe(1);
  });
});

describe('a node is kept out, and both sides say why,', () => {
  it.each([
    ['when its secret is wrong', SECRET, WRONG, /secret is wrong|different secrets/],
    ['when it has no secret', SECRET, undefined, /needs a secret/],
    ['when the rendezvous has none', undefined, SECRET, /other side has none/],
  ])('%s', async (_, theirs, ours, reason) => {
    const { address: rendezvous } = closeLater(await startRendezvous({ secret: theirs }));
    const inside = closeLater(
      await startApp({ controllers, options: { service: 'echo', rendezvous, secret: theirs } }),
    );
    const outside = closeLater(
      await startApp({ options: { rendezvous, secret: ours, routeTimeoutMs: 100 } }),
    );

    const error = await failureOf(ask(outside.client, 'echo'));
    expect(error).toMatchObject({ code: 'UNAVAILABLE', message: expect.stringMatching(reason) });
    expect(inspect(error)).not.toContain('horse');
    expect(logs.find((line) => line.startsWith('warn: Cannot reach the rendezvous'))).toMatch(
      reason,
    );
    await until(() => logs.some((line) => /Refused a connection.*secret/.test(line)));
    expect([inside.client.nodes().length, outside.client.nodes().length]).toEqual([1, 1]);

    expect(await ask(closeLater(new ClientKino({ rendezvous, secret: theirs })), 'echo', 1)).toBe(
      1,
    );
  });
});

describe('on the wire', () => {
  it.each([
    { secret: undefined, isReadable: true },
    { secret: SECRET, isReadable: false },
  ])('routes and payloads can be read: $isReadable', async ({ secret, isReadable }) => {
    const { address } = closeLater(await startRendezvous({ secret }));
    const listen = await freePort();
    const toRendezvous = await startTap(Number(address.split(':')[1]));
    const toNode = await startTap(listen);
    const shared = { rendezvous: toRendezvous.address, secret };
    const options = { ...shared, service: 'payroll', listen, advertise: toNode.address };
    closeLater(await startApp({ controllers, options }));

    expect(await ask(closeLater(new ClientKino(shared)), 'echo', 'salaries')).toBe('salaries');
    expect(toRendezvous.text().includes('payroll')).toBe(isReadable);
    expect(toNode.text().includes('salaries')).toBe(isReadable);
    expect(toNode.text()).toContain(secret ? 'CURVE' : 'NULL');
  });
});

describe('a secret stays out of', () => {
  it.each([
    { secret: [SECRET, 7] },
    { secret: Buffer.from(SECRET) },
    { secrte: SECRET },
    { secret: SECRET, timeoutMs: 0 },
  ] as object[])('the error about bad options %#', async (options) => {
    for (const module of [KinoModule.forRoot(options), RendezvousModule.forRoot(options)]) {
      expect(inspect(await failureOf(compile({ imports: [module] })))).not.toContain('horse');
    }
  });

  it('what logging a server, a client or a hub would print', async () => {
    const { server, client, hub } = closeLater(await startApp({ options: { secret: SECRET } }));
    const bare = [new ServerKino({ secret: SECRET }), new ClientKino({ secret: SECRET })];
    for (const each of [server, client, hub, server.unwrap(), client.unwrap(), ...bare]) {
      expect.soft(inspect(each).includes('horse'), (each as object).constructor.name).toBe(false);
    }
  });
});
