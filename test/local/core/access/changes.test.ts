import { mkdirSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { describe, expect, it } from 'vitest';
import { greeting } from '../../../../lib/core/link/greeting.js';
import { GuardedNetwork } from '../../../support/access.js';
import { closeLater } from '../../../support/closing.js';
import { startApp, type App } from '../../../support/cluster.js';
import { logs } from '../../../support/logs.js';
import { freePorts } from '../../../../bench/support/ports.js';
import { answers } from '../../../support/scripted.js';
import { ask } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { Ear, Rogue } from './rogue.js';

const RIGHTS = { orders: { send: ['charge'] }, payments: { handle: ['charge'] }, ads: {} };
const charges = [answers('charge', () => 'charged')];
const logged = (text: string | RegExp) => until(() => logs.find((line) => line.match(text)));
const serialOf = ({ server }: App) => server.stats().access?.serial;

async function setUp(network = new GuardedNetwork(RIGHTS)) {
  await network.serve();
  const payments = await network.app('payments', charges);
  const orders = await network.app('orders');
  await ask(orders.client, 'charge');
  return { network, payments, orders };
}

/** Calls without pause. What it returns stops that, and resolves to the failures. */
function keepCalling({ client }: App) {
  const failures: unknown[] = [];
  const stopping = new AbortController();
  const done = (async () => {
    while (!stopping.signal.aborted)
      await ask(client, 'charge').catch((error) => failures.push(error));
  })();
  return () => (stopping.abort(), done.then(() => failures));
}

it('takes a change on live links, also when a symlink above the file is swapped', async () => {
  const network = new GuardedNetwork(RIGHTS);
  const { folder, path } = network;
  const mount = (version: string) => {
    mkdirSync(join(folder, version));
    writeFileSync(join(folder, version, 'file'), JSON.stringify(network.document));
    symlinkSync(version, join(folder, '..data_tmp'));
    renameSync(join(folder, '..data_tmp'), join(folder, '..data'));
  };
  mount('first');
  rmSync(path);
  symlinkSync('..data/file', path);
  const { orders } = await setUp(network);
  Object.assign(network.document, { serial: 2 }).services.orders.send = [];
  mount('second');
  await until(() => serialOf(orders) === 2);
  expect((await failureOf(ask(orders.client, 'charge'))).code).toBe('FORBIDDEN');
  await logged('The policy is now serial 2, from the access file');
});

describe('a file that cannot be used', () => {
  it('is refused with its line, and the last good one stays', async () => {
    const { network, orders } = await setUp();
    const good = readFileSync(network.path, 'utf8');
    const lineOf = (text: string) => good.slice(0, good.indexOf(text)).split('\n').length;
    const raised = good.replace('"serial": 1', '"serial": 2');
    for (const [text, problem] of [
      [raised.replace('"handle"', 'handle'), `line ${lineOf('"handle"')}, .*not JSON`],
      [
        raised.replace('"handle"', '"handles"'),
        `line ${lineOf('"handle"')}, .*"handles" is no field`,
      ],
      [raised.replace('"ads"', '"orders"'), `line ${lineOf('"ads"')}, .*"orders" is here twice`],
      [good.replace('"send"', '"hear"'), '"serial", 1, is not higher than 1'],
      [undefined, 'Cannot read the access file'],
    ]) {
      if (text) writeFileSync(network.path, text);
      else rmSync(network.path);
      await logged(RegExp(`^error: Refused the access file.*${problem}.*serial 1 stays`));
      expect(await ask(orders.client, 'charge')).toBe('charged');
    }
    writeFileSync(
      network.path,
      `\ufeff// A comment\r\n${raised.replaceAll('\n', '\r\n')}`,
      'utf16le',
    );
    await until(() => serialOf(orders) === 2);
  });

  it.each([
    [
      (document: any) => (document.services.ads.keys = document.services.orders.keys),
      'listed twice',
    ],
    [(document: any) => (document.services.ads.keys = ['kino1.private']), 'must be a public key'],
    [(document: any) => (document.services.ads.send = 'charge'), '"send" must be a list'],
    [(document: any) => (document.services['orders/x'] = {}), 'with no "/"'],
    [(document: any) => (document.mode = 'Enforce'), '"mode" must be'],
    [
      (document: any) => (document.rendezvous.keys = document.services.ads.keys.splice(0)),
      'does not list the key of this rendezvous',
    ],
  ])('keeps a rendezvous from starting, in case %#', async (spoil, problem) => {
    const network = new GuardedNetwork(RIGHTS);
    spoil(network.document);
    network.save();
    await expect(network.serve()).rejects.toThrow(problem);
  });
});

describe('the highest policy', () => {
  it('holds while the rendezvous is down, and when that returns with an older file', async () => {
    const { network, payments, orders } = await setUp();
    const old = readFileSync(network.path);
    await network.change((services) => (services.ads.keys = []));
    await network.server.close();
    const revoked = await Rogue.start(network, 'ads');
    expect((await (await revoked.link(payments)).answer()).refusal).toContain(
      'does not list the key',
    );
    expect(await ask(orders.client, 'charge')).toBe('charged');

    writeFileSync(network.path, old);
    await network.serve();
    await logged(/^error: Refused the access file.*"serial", 1, is not higher than 2/);
    expect((await revoked.register([]).answer()).refusal).toContain('does not list the key');
    expect(serialOf(await network.app('orders'))).toBe(2);
  });

  it('reaches a leader whose older file has none of the keys in use', async () => {
    const network = new GuardedNetwork(RIGHTS);
    const old = readFileSync(network.path);
    const stolen = network.credentials.orders;
    for (const service of ['orders', 'payments']) {
      network.document.services[service].keys = [];
      network.credentials[service] = network.issue(service);
    }
    network.save();
    await setUp(network);
    await network.server.close();
    writeFileSync(network.path, old);
    await network.serve();
    await logged(/"serial", 1, is not higher than 2/);
    const thief = await Rogue.start(network, 'orders', stolen);
    expect((await thief.register([]).answer()).refusal).toContain('does not list the key');
    const claim = greeting('rendezvous', { node: thief.identity, policySerial: 99 });
    const liar = thief.dial(network.address, network.own.key, claim, new Ear());
    await liar.answer();
    expect(await ask((await network.app('orders')).client, 'charge')).toBe('charged');
    expect(liar.frames).toHaveLength(1);
  });

  it('is one for all nodes, where two files have had one serial', async () => {
    const network = new GuardedNetwork(RIGHTS);
    const [first, rival] = [readFileSync(network.path, 'utf8'), join(network.folder, 'rival')];
    writeFileSync(rival, first.replace('"send"', '"hear"'));
    const addresses = (await freePorts(2)).map((port) => `127.0.0.1:${port}`);
    network.address = addresses.join();
    const apps: App[] = [];
    for (const [index, access] of [network.path, rival].entries()) {
      await network.serve({ listen: addresses[index], access }, 0);
      const options = { ...network.options('orders'), rendezvous: addresses[index] };
      apps.push(closeLater(await startApp({ options })));
      if (index === 0) await network.server.close();
    }
    const mayCharge = (app: App) =>
      (app.client as any).owner.node.router.access.policy.allows('orders', 'send', 'charge');
    expect(apps.map(mayCharge)).toEqual([true, false]);
    await network.server.close();
    // Both nodes meet at one leader again.
    const server = await network.serve({ listen: addresses[0], access: rival }, 0);
    await until(() => logs.some((line) => line.includes('is not higher than 1')));
    const proxy = createServer((socket) => {
      const onward = connect(Number(server.address.split(':')[1]), '127.0.0.1');
      pipeline(socket, onward, socket, () => {});
    });
    closeLater(proxy.listen(Number(addresses[1].split(':')[1]), '127.0.0.1'));
    await until(() => apps.every(mayCharge));
  });

  it('holds against a file that was changed under its serial while the rendezvous was down', async () => {
    const { network } = await setUp();
    await network.server.close();
    writeFileSync(network.path, readFileSync(network.path, 'utf8').replace('"send"', '"hear"'));
    await network.serve();
    await logged(/"serial", 1, is not higher than 1/);
    expect(await ask((await network.app('orders')).client, 'charge')).toBe('charged');
  });
});

it("rotates a service's key, and then the rendezvous's, with no failed call", async () => {
  const { network, payments, orders } = await setUp();
  const stop = keepCalling(orders);
  const next = network.issue('payments');
  await network.change(() => {});
  await network.app('payments', charges, { credential: next.reveal() });
  await network.stop(payments);
  await network.change((services) => services.payments.keys.shift());

  const successor = network.issue('rendezvous');
  const reissued = network.issue('payments');
  await network.change(() => {});
  await network.server.close();
  await network.serve({ credential: successor.reveal() });
  await network.change(() => network.document.rendezvous.keys.shift());
  await network.app('payments', charges, { credential: reissued.reveal() });
  expect(await stop()).toEqual([]);
});

it(
  'moves a cluster from no file to enforce with no failed call, and fails over',
  { timeout: 60_000 },
  async () => {
    const network = new GuardedNetwork(RIGHTS, 'audit');
    const cluster = (await freePorts(3)).map((port) => `127.0.0.1:${port}`);
    network.address = cluster.join();
    const plain = { access: undefined, credential: undefined };
    const members = await Promise.all(
      cluster.map((listen) => network.serve({ listen, cluster, ...plain })),
    );
    const leader = () => until(() => members.find(({ isLeader }) => isLeader));
    await leader();
    const first = await network.app('payments', charges, { credential: undefined });
    const caller = await network.app('orders', [], { credential: undefined });
    const stop = keepCalling(caller);
    for (const [index, listen] of cluster.entries()) {
      await members[index].close();
      members[index] = await network.serve({ listen, cluster });
      await leader();
    }
    await network.app('payments', charges);
    await network.stop(first);
    const stopSecond = keepCalling(await network.app('orders'));
    expect(await stop()).toEqual([]);
    await network.stop(caller);

    await network.change(() => (network.document.mode = 'enforce'));
    await (await leader()).close();
    await leader();
    await network.app('payments', charges);
    expect(await stopSecond()).toEqual([]);
  },
);
