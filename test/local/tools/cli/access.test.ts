import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ActorResult, create } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { GuardedNetwork, SECRET, tempFolder } from '../../../support/access.js';
import { closeLater } from '../../../support/closing.js';
import { startApp, type App } from '../../../support/cluster.js';
import { startKino, startRendezvousProcess } from '../../../support/processes.js';
import { answers, handles, hears } from '../../../support/scripted.js';
import { ask, Charge, Order, Receipt, Ship, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { run } from './kino.js';

function withFile(env: NodeJS.ProcessEnv = {}) {
  const folder = tempFolder();
  const path = join(folder, 'kino.access.jsonc');
  const access = (...args: string[]) =>
    run(['access', ...args], { env: { KINO_ACCESS: path, ...env } });
  return { folder, path, access, text: () => readFileSync(path, 'utf8') };
}

it(
  'keeps the file with its comments, raises its serial, and prints only credentials',
  { timeout: 60_000 },
  async () => {
    const { folder, path, access, text } = withFile();
    expect((await access('init')).stdout).toMatch(/^kino1\.[\w-]+\n$/);
    expect((await access('init')).stderr).toContain('it is there already');
    const added = await Promise.all(
      ['orders', 'orders', 'payments'].map((name) => access('add', name)),
    );
    expect(added.map(({ stdout }) => stdout)).toEqual(
      Array(3).fill(expect.stringMatching(/^kino1\.[\w-]+\n$/)),
    );
    expect((await access('check')).stdout).toContain('serial 4, mode enforce, 2 services');
    writeFileSync(
      path,
      text().replace(
        '"orders": {',
        '"orders": { // Team Checkout\n"send": ["payments.*", "placed@2",],',
      ),
    );

    const asked = [
      ['send', 'payments.charge'],
      ['send', 'placed@2#eu'],
      ['send', 'placed@1'],
      ['inspect'],
    ];
    const answered = await Promise.all(asked.map((args) => access('check', 'orders', ...args)));
    expect(answered.map(({ code, stdout }) => `${code} ${stdout}`)).toEqual([
      '0 yes: by the rule "send": ["payments.*"] of "orders"\n',
      '0 yes: by the rule "send": ["placed@2"] of "orders"\n',
      '1 no: "orders" may not send "placed". To allow that, add this to "orders" in the access file: "send": ["placed"]\n',
      expect.stringMatching(/^1 no: .*"inspect": true\n$/),
    ]);

    const [first, second] = added.map(({ stderr }) => /the key (\S+)/.exec(stderr)![1]);
    writeFileSync(
      path,
      text().replace(RegExp(`("${second}[\\w-]+",?)`), '$1 // Held by the night shift\n'),
    );
    await access('add', 'orders');
    expect((await access('revoke', 'orders', first)).code).toBe(0);
    expect(
      [first, second, 'Team Checkout', '"serial": 6'].map((each) => text().includes(each)),
    ).toEqual([false, true, true, true]);
    expect(text()).toMatch(RegExp(`${second}[\\w-]+",? // Held by the night shift`));
    const refused = await Promise.all([
      access('revoke', 'orders', first),
      access('revoke', 'rendezvous'),
      access('add', 'a/b'),
    ]);
    expect(refused.map(({ code, stdout }) => `${code}${stdout}`)).toEqual(['1', '1', '1']);
    expect(readdirSync(folder)).toEqual(['kino.access.jsonc']);
  },
);

it(
  'moves a running network from the secret alone to enforce, with no failed call',
  { timeout: 90_000 },
  async () => {
    const env: NodeJS.ProcessEnv = { KINO_SECRET: SECRET };
    const before = await startRendezvousProcess(undefined, env);
    const rendezvous = (env.KINO_RENDEZVOUS = before.address);
    const { path, access } = withFile(env);
    const undo = ActorResult.undo(create(Ship, { id: 1 }));
    const CONTROLLERS = {
      payments: [
        handles(Charge, ({ id }) => create(Receipt, { id })),
        hears('viewed', () => {}),
        answers('never.called', () => 1),
      ],
      orders: [
        handles(Order, ({ id }) => ActorResult.of(create(Charge, { id }), undo)),
        handles(Ship, () => {}),
      ],
      web: [],
    };
    const apps: Record<string, App> = {};
    const deploy = async (service: keyof typeof CONTROLLERS, credential?: string) => {
      const old = apps[service];
      const options = { service, rendezvous, secret: SECRET, credential };
      apps[service] = closeLater(await startApp({ controllers: CONTROLLERS[service], options }));
      if (old) await until(() => old.server.stats().pendingCalls === 0);
      await old?.close();
    };
    const services = ['payments', 'orders', 'web'] as const;
    for (const service of services) await deploy(service);
    const failures: unknown[] = [];
    let calls = 0;
    const traffic = setInterval(() => {
      const { hub, client } = apps.web;
      const sent = [
        hub.request(create(Order, { id: 1 }), { expect: Receipt }),
        tell(client.with({ receipt: true }), 'viewed'),
      ];
      Promise.all(sent).then(
        () => calls++,
        (error) => failures.push(error),
      );
    }, 10);
    closeLater({ close: () => clearInterval(traffic) });
    const moreCalls = (from = calls) => until(() => calls > from + 20 || failures.length > 0);
    await moreCalls();

    const own = (await access('init', '--audit')).stdout;
    await before.stop();
    const after = startKino(['rendezvous', '--listen', rendezvous, '--access', path], {
      KINO_SECRET: SECRET,
      KINO_CREDENTIAL: own,
    });
    await after.line(/listening/);
    for (const service of services) await deploy(service, (await access('add', service)).stdout);
    await moreCalls();
    expect((await run(['doctor'], { env })).stdout).toMatch(
      /WARN .*only audits[^]*WARN +Would refuse \d+ times.*"web" may not send/,
    );

    const suggested = await access('suggest', '--write');
    expect(JSON.parse(suggested.stdout).services).toEqual({
      orders: { handle: ['order', 'ship'], send: ['charge', 'ship'] },
      payments: { handle: ['charge', 'never.called'], hear: ['viewed'], send: ['receipt'] },
      web: { hear: ['receipt'], send: ['order', 'viewed'] },
    });
    await access('enforce');
    await until(() =>
      services.every((service) => apps[service].server.stats().access!.mode === 'enforce'),
    );
    await moreCalls();
    expect(failures).toEqual([]);
    expect((await failureOf(ask(apps.web.client, 'never.called'))).code).toBe('FORBIDDEN');
    expect((await run(['nodes'], { env })).stderr).toMatch(
      /FORBIDDEN.*has no credential.*KINO_CREDENTIAL/,
    );
  },
);

it(
  'gives the tools only to a credential with inspect, and shows refusals in them',
  { timeout: 60_000 },
  async () => {
    const network = await GuardedNetwork.start({
      ops: { inspect: true, send: ['quote', 'refund'] },
      orders: { send: ['quote'] },
      payments: { handle: ['quote'] },
      mail: { handle: ['news'] },
    });
    const mail = await network.app('mail', [hears('news', () => {})]);
    await network.app(
      'payments',
      ['quote', 'refund'].map((route) => answers(route, () => route)),
    );
    const orders = await network.app('orders');
    await failureOf(ask(orders.client, 'refund'));
    const envOf = (service: string) => {
      const file = join(network.folder, service);
      writeFileSync(file, `${network.credentials[service].reveal()}\r\n`);
      return { KINO_RENDEZVOUS: network.address, KINO_SECRET: SECRET, KINO_CREDENTIAL_FILE: file };
    };
    const as = (service: string, ...args: string[]) => run(args, { env: envOf(service) });

    const suggested = JSON.parse((await as('ops', 'access', 'suggest')).stdout);
    expect(suggested.services.mail).toEqual({ hear: ['news'] });
    await network.stop(mail);

    for (const args of [['nodes'], ['trace', 'quote'], ['dashboard', '--listen', '127.0.0.1:0']])
      expect((await as('orders', ...args)).stderr).toMatch(/FORBIDDEN.*"inspect": true/);
    expect((await as('orders', 'send', 'quote')).stdout).toBe('"quote"\n');
    expect((await as('ops', 'send', 'refund')).stderr).toMatch(/FORBIDDEN.*"handle": \["refund"\]/);
    expect((await as('ops', 'trace', 'quote')).stdout).toMatch(/quote.*payments/);
    expect(JSON.parse((await as('ops', 'nodes', '--json')).stdout)).toMatchObject([
      { service: 'orders' },
      { service: 'payments' },
    ]);

    writeFileSync(network.path, '{');
    const { stdout } = await until(async () => {
      const result = await as('ops', 'doctor');
      return result.code === 1 && result;
    });
    expect(stdout).toMatch(
      /FAIL .*has refused its access file[^]*Refused 1 time.*"orders" may not send "refund"[^]*A handler lacks its right/,
    );

    const [, url] = await startKino(['dashboard', '--listen', '127.0.0.1:0'], envOf('ops')).line(
      /is at (\S+)/,
    );
    const view = await until(async () => {
      const current: any = await (await fetch(`${url}api/view`)).json();
      return current.access?.refusals.total && current;
    });
    expect(view.access).toMatchObject({
      mode: 'enforce',
      refusals: { items: [{ service: 'orders', right: 'send', subject: 'refund', times: 1 }] },
    });
  },
);
