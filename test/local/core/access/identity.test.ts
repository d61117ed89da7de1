import { ClientKino } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { Dealer } from 'zeromq';
import { Policy } from '../../../../lib/core/access/policy.js';
import { checkPolicy } from '../../../../lib/core/access/policy-document.js';
import { greeting } from '../../../../lib/core/link/greeting.js';
import { formatAddress } from '../../../../lib/core/network/address.js';
import { Credential } from '../../../../lib/core/network/credential.js';
import { curveBytesOf, shortKey } from '../../../../lib/core/network/keys.js';
import { SHARED_KEY } from '../../../../lib/core/network/network.js';
import { deriveKeys, z85 } from '../../../../lib/core/network/zmq/curve-keys.js';
import { withProof } from '../../../../lib/core/network/zmq/proof.js';
import { writePolicy, writeUpdate } from '../../../../lib/core/rendezvous/protocol.js';
import { GuardedNetwork, SECRET } from '../../../support/access.js';
import { closeLater } from '../../../support/closing.js';
import { logs } from '../../../support/logs.js';
import { answers, recorded } from '../../../support/scripted.js';
import { ask, range, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { Ear, Rogue } from './rogue.js';

const RIGHTS = { orders: { send: ['charge'] }, payments: { handle: ['charge'] }, ads: {} };
const logged = (text: string) => until(() => logs.find((line) => line.includes(text)));

async function setUp() {
  const network = await GuardedNetwork.start(RIGHTS);
  const payments = await network.app('payments', [answers('charge', () => 'real')]);
  const orders = await network.app('orders');
  return { network, payments, orders, rogue: await Rogue.start(network, 'ads') };
}

describe('a member with changed code', () => {
  it("cannot take another's name or node id, on a link or at the rendezvous", async () => {
    const { payments, orders, rogue } = await setUp();
    for (const claims of [
      { service: 'orders' },
      { id: orders.id },
      { id: orders.id, service: 'orders' },
    ])
      expect((await (await rogue.link(payments, claims)).answer()).refusal).toMatch(
        /is that of "ads"|not its own/,
      );
    for (const claims of [
      { service: 'payments' },
      { id: payments.id },
      { id: payments.id, service: 'payments' },
    ]) {
      const ear = rogue.register(['charge'], { claims });
      await until(() => ear.reason);
    }
    expect(await ask(orders.client, 'charge')).toBe('real');
    expect(
      await logged(
        `Refused ${payments.id} (service "payments", key ${shortKey(rogue.credential!.key)}, address ${rogue.address})`,
      ),
    ).toMatch(/^warn/);
  });

  it('cannot take the id of a replica of its own service', async () => {
    const { network, payments } = await setUp();
    const ear = (await Rogue.start(network, 'payments')).register(['charge'], {
      claims: { id: payments.id },
    });
    await until(() => ear.reason);
    await logged('another node has its id');
  });

  it('cannot pass on or replay the greeting of another', async () => {
    const { network, payments, orders, rogue } = await setUp();
    const { credentials } = network;
    const { client } = await deriveKeys(SECRET);
    const hello = rogue.hello(payments.id, { id: orders.id, service: 'orders' });
    const answerTo = async (frame: Buffer, routingId: string) => {
      const dealer = closeLater(
        new Dealer({
          routingId,
          linger: 0,
          curveServerKey: z85(curveBytesOf(credentials.payments.key)),
          curvePublicKey: client.publicKey,
          curveSecretKey: client.secretKey,
        }),
      );
      dealer.connect(`tcp://${payments.client.nodes()[0].address}`);
      await dealer.send(frame);
      return JSON.parse((await dealer.receive())[0].toString().slice(4)).refusal;
    };
    const proof = (listener: string, routingId: string, frame = hello) =>
      withProof(frame, credentials.orders, credentials[listener].key, routingId);
    const forAnotherReplica = proof(
      'payments',
      'c',
      rogue.hello('payments-0123456789ab', { id: orders.id, service: 'orders' }),
    );
    expect([
      await answerTo(proof('ads', 'a'), 'a'),
      await answerTo(proof('payments', 'another'), 'b'),
      await answerTo(Buffer.concat([forAnotherReplica.subarray(0, 175), hello]), 'c'),
      await answerTo(proof('payments', 'd'), 'd'),
    ]).toEqual([...Array(3).fill('"orders" has no credential'), undefined]);
  });

  it('is sent nothing at the address of another, as when it has taken its port', async () => {
    const { network, orders, rogue } = await setUp();
    const moved = await Rogue.start(network, 'payments');
    await moved.offer(['charge'], { claims: { address: rogue.address } });
    const client = orders.client.with({ node: moved.id, timeoutMs: 500 });
    expect((await failureOf(ask(client, 'charge'))).mayHaveRun).toBe(false);
    expect(rogue.links).toEqual([]);
  });

  it('cannot pose as the rendezvous', async () => {
    const { network, rogue } = await setUp();
    const client = closeLater(
      new ClientKino({ ...network.options('orders'), rendezvous: rogue.address }),
    );
    const losses = recorded(client, 'rendezvousLost');
    await client.connect();
    expect((await until(() => losses[0])).reason).toContain('lacks the key that was expected');
    expect(rogue.links).toEqual([]);
  });

  it('cannot vote in its cluster, nor give it a policy', async () => {
    const { network, rogue, orders } = await setUp();
    for (const key of [network.own.key, SHARED_KEY]) {
      const hello = greeting('rendezvous', { members: [network.address] });
      expect((await rogue.dial(network.address, key, hello, new Ear()).answer()).refusal).toContain(
        'a member of the cluster needs a key',
      );
    }
    const { connection } = rogue.register([]);
    connection.send(
      writePolicy(
        Policy.signedBy(rogue.credential!, checkPolicy({ ...network.document, serial: 99 })),
      ),
    );
    await network.spread(rogue.id, true);
    await network.change(() => {});
    expect(orders.server.stats().access!.serial).toBe(2);
  });
});

it.each([
  ['that another has signed', true, 'not signed with a key that this node trusts'],
  ['at all', false, 'it has sent no policy'],
])(
  'takes no news from a rendezvous without a policy %s, and no peer meanwhile',
  async (_, sendsOne, reason) => {
    const network = new GuardedNetwork(RIGHTS);
    const [fake, rogue] = [
      await Rogue.start(network, 'rendezvous', network.own),
      await Rogue.start(network, 'orders'),
    ];
    const listener = await fake.host.listen({ host: '127.0.0.1', port: 0 }, (connection) => ({
      closed() {},
      frame(frame) {
        if (frame[0] !== 'K'.charCodeAt(0)) return;
        connection.send(
          greeting('rendezvous', { isLeader: true, isClustered: false, members: [] }),
        );
        if (sendsOne)
          connection.send(
            writePolicy(Policy.signedBy(rogue.credential!, checkPolicy(network.document))),
          );
        connection.send(
          writeUpdate({ isSnapshot: true, isComplete: true, registrations: [], removed: [] }),
        );
      },
    }));
    network.address = formatAddress(closeLater(listener).address);
    const payments = await network.app('payments');
    await logged(reason);
    const ear = rogue.dial(
      payments.client.nodes()[0].address,
      network.credentials.payments.key,
      rogue.hello(payments.id),
      new Ear(),
    );
    expect([(await ear.answer()).refusal, payments.server.stats().access]).toEqual([
      expect.stringContaining('not had the policy'),
      undefined,
    ]);
  },
);

it('opens nothing to the secret alone, nor to a key that is not listed, and says so at once', async () => {
  const { network, payments } = await setUp();
  const stranger = await Rogue.start(network, 'orders', null);
  expect((await (await stranger.link(payments)).answer()).refusal).toBe(
    '"orders" has no credential',
  );
  const shared = stranger.dial(
    payments.client.nodes()[0].address,
    SHARED_KEY,
    stranger.hello(payments.id),
    new Ear(),
  );
  expect((await shared.answer()).hungUp).toContain('handshake failed');
  const ear = stranger.register(['charge']);
  await until(() => ear.reason);
  expect(ear.frames).toHaveLength(1);

  const unlisted = Credential.issue('orders', [network.own.key]).reveal();
  for (const [credential, reason] of [
    [undefined, 'has no credential'],
    [unlisted, 'does not list the key'],
  ]) {
    const client = closeLater(
      new ClientKino({ ...network.options('orders'), credential, routeTimeoutMs: 600_000 }),
    );
    const refusal = {
      code: 'FORBIDDEN',
      mayHaveRun: false,
      message: expect.stringContaining(reason!),
    };
    expect([
      await failureOf(ask(client, 'charge')),
      await failureOf(tell(client, 'news')),
    ]).toMatchObject([refusal, refusal]);
  }
});

it("closes a revoked key's links, on the fast path too, and logs its joining and leaving", async () => {
  const { network, payments, orders } = await setUp();
  await until(async () => {
    await Promise.all(range(50).map(() => ask(orders.client, 'charge')));
    return orders.client.stats().links[0].path === 'direct';
  });
  const link = await (await Rogue.start(network, 'orders')).link(payments);
  await network.change((services) => (services.orders.keys = []), [payments]);
  await until(() => link.reason && payments.server.stats().links.length === 0);
  await until(async () => (await failureOf(ask(orders.client, 'charge'))).code === 'FORBIDDEN');
  const who = `${orders.id} (service "orders", key ${shortKey(network.credentials.orders.key)}, address ${orders.client.nodes()[0].address})`;
  for (const what of ['Joined:', 'Refused', 'Left:']) await logged(`${what} ${who}`);

  await network.change((services) => services.orders.keys.push(network.credentials.orders.key));
  expect(await until(() => ask(orders.client, 'charge').catch(() => undefined))).toBe('real');
});

it('works while the secret changes', async () => {
  const network = new GuardedNetwork(RIGHTS);
  await network.serve({ secret: ['new', SECRET] });
  await network.app('payments', [answers('charge', () => 'real')], { secret: ['new', SECRET] });
  for (const secret of [SECRET, 'new']) {
    const app = await network.app('orders', [], { secret });
    expect(await ask(app.client, 'charge')).toBe('real');
  }
});

describe('the option credential', () => {
  const credential = Credential.issue('orders', []);
  const line = credential.reveal();
  const clientWith = (options: object) => () => new ClientKino({ secret: SECRET, ...options });

  it.each([
    [{ credential: line, secret: undefined }, 'needs "secret"'],
    [
      { credential: line, service: 'ads' },
      '"service" is "ads", but "credential" is that of "orders"',
    ],
    [{ credential: ' \n' }, 'is empty'],
    [{ credential: credential.key }, 'is a public key'],
    [{ credential: line.slice(0, -8) }, 'must be the whole line'],
    [{ credential: Credential.issue('rendezvous', []).reveal() }, 'is that of the rendezvous'],
  ])('is refused, and not shown, in case %#', (options, message) => {
    expect(clientWith(options)).toThrow(message);
    expect(clientWith(options)).not.toThrow(line.slice(6, 30));
  });

  it('gives the same key and signatures in every release, since users store it', () => {
    const stored = Credential.check(
      'kino1.eyJzZXJ2aWNlIjoib3JkZXJzIiwic2VlZCI6IkFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUEiLCJwaW5zIjpbXX0',
      'credential',
    );
    expect(stored.sign('policy', ['{}']).split('.')).toEqual([
      'kfRDIvFLC94v5pDoBwtg6pXHAwQ-0_bmY05gDcIi0Iugiv4u-Dy3pifiTaDU6fnRfvjtD__0pJv1altuowX9_NA',
      'XiKQqrF9DWvuco_0eC5dXxqH8fjYx_5MFSk2xW_3MJWdRF8X69DV1LW63xc_z_nW3aEgogptjwiHRNhwZKLQCg',
    ]);
  });

  it('may have been wrapped, or end in a line break', () => {
    const client = clientWith({ credential: `${line.slice(0, 40)}\r\n${line.slice(40)}\n` })();
    expect(client.nodeId).toMatch(/^orders-/);
  });
});
