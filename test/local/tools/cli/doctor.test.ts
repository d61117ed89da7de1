import { once } from 'node:events';
import { createServer, type AddressInfo, type Socket } from 'node:net';
import { PGlite } from '@electric-sql/pglite';
import { RpcException } from '@nestjs/microservices';
import { DurableHub, DurableModule } from 'nestjs-kino/postgres';
import { afterEach, beforeEach, describe, expect, it, onTestFinished } from 'vitest';
import { startApp, startRendezvous } from '../../../support/cluster.js';
import { startBridges } from '../../features/relay/networks.js';
import { closeLater } from '../../../support/closing.js';
import { move, ping } from '../../core/network/fast-path/traffic.js';
import { freePort, occupyPort } from '../../../support/ports.js';
import { answers, handles, hears } from '../../../support/scripted.js';
import { Charge, Ship } from '../../../support/traffic.js';
import { fileWith, printed, run, utf16 } from './kino.js';
import { freeAddresses, startMember, startMembers } from '../../core/rendezvous/members.js';
import { until } from '../../../support/waiting.js';

const secret = 'a sécret that only this test uses';
let rendezvous: Awaited<ReturnType<typeof startRendezvous>>;
beforeEach(async () => void (rendezvous = await startRendezvous({ secret })));
afterEach(() => rendezvous.close());

const kino = (args: string[], env?: NodeJS.ProcessEnv) =>
  run([...args, '--rendezvous', rendezvous.address], { env });

async function serve(service: string, advertise?: string) {
  const where = advertise && { listen: '127.0.0.1:0', advertise };
  const options = { rendezvous: rendezvous.address, secret, service, ...where };
  const app = await startApp({ options, controllers: [answers(service, () => 'pong')] });
  onTestFinished(app.close);
  return app;
}

describe('joining a network', () => {
  it('takes the secret from a file that PowerShell saved', async () => {
    await serve('ping');
    expect(await kino(['send', 'ping'], { KINO_SECRET_FILE: fileWith(utf16(secret)) })).toEqual(
      printed('"pong"\n'),
    );
  });

  it('names a secret file that is missing or empty', async () => {
    const empty = fileWith('\n');
    expect((await kino(['nodes', '--secret-file', empty])).stderr).toContain(
      `The secret file ${empty} is empty.`,
    );
    expect((await kino(['nodes', '--secret-file', `${empty}.gone`])).stderr).toBe(
      `kino: Cannot read the secret file ${empty}.gone: no such file or directory.\n`,
    );
  });

  it('reports a mistake in the arguments as JSON for a script', async () => {
    const { code, stderr } = await kino(['send', '--json']);
    expect([code, JSON.parse(stderr)]).toEqual([
      1,
      { error: { message: "missing required argument 'pattern'" } },
    ]);
  });

  it('fails with the cause when the secret is wrong', async () => {
    const { code, stderr } = await kino(['emit', 'x'], { KINO_SECRET: 'another' });
    expect(stderr).toMatch(
      /^kino: UNAVAILABLE: .*secret.* Give the secret that the rendezvous has/,
    );
    expect(code).toBe(1);
  });

  it('fails with the cause when the rendezvous is down', async () => {
    const address = `127.0.0.1:${await freePort()}`;
    const { code, stdout, stderr } = await run(['nodes', '-r', address]);
    expect(stderr).toContain(`at ${address}: nothing accepts connections there. Start one with`);
    expect([code, stdout]).toEqual([1, '']);
  });
});

describe('kino doctor', () => {
  it('passes a sound network', async () => {
    const { id, client } = await serve('sound');
    expect(await kino(['doctor'], { KINO_SECRET: secret })).toEqual(
      printed(
        `ok    The rendezvous at ${rendezvous.address} answers.\n` +
          'ok    The secret matches.\n' +
          `ok    ${id} at ${client.nodes()[0]!.address} answers.\n`,
      ),
    );
  });

  it('says which way each link goes and why, and fails for none', async () => {
    const taken = await occupyPort();
    onTestFinished(taken.release);
    async function start(service: string, fastPath: boolean | number = true) {
      const options = { rendezvous: rendezvous.address, secret, service, fastPath };
      const controllers = [answers('ping', () => 'pong', { shared: true })];
      const app = await startApp({ options, controllers });
      onTestFinished(app.close);
      return app;
    }
    const [web, busy, quiet] = [await start('web'), await start('busy'), await start('quiet')];
    const [off, walled] = [await start('off', false), await start('walled', taken.port)];
    await move(web.client.with({ to: 'busy' }));
    await ping(web.client.with({ to: 'quiet' }), 1);
    for (const to of ['off', 'walled']) await ping(web.client.with({ to }), 100);

    const { code, stdout } = await kino(['doctor'], { KINO_SECRET: secret });
    for (const line of [
      `ok    ${web.id} talks to ${busy.id} on the fast path.`,
      `ok    ${web.id} talks to ${quiet.id} on ZeroMQ: there is little traffic`,
      `ok    ${web.id} talks to ${off.id} on ZeroMQ: its other end has no fast path.`,
      `WARN  ${walled.id} talks to ${web.id} on ZeroMQ: its port could not be bound`,
    ]) {
      expect(stdout).toContain(line);
    }
    expect(stdout).not.toContain('kino-cli');
    expect(code).toBe(0);
  });

  it('finds a member that is down, though it was given another', async () => {
    const { leader, followers } = await startMembers(await freeAddresses(3));
    await followers[0]!.close();
    const { code, stdout } = await run(['doctor', '-r', leader.address]);
    expect(stdout).toContain(`FAIL  Cannot reach the rendezvous at ${followers[0]!.address}`);
    expect(code).toBe(1);
  });

  it('finds two leaders', async () => {
    const addresses = await freeAddresses(2);
    const members = await Promise.all(
      addresses.map((listen) => startMember({ listen, cluster: [listen] })),
    );
    await until(() => members.every(({ server }) => server.isLeader));
    const { code, stdout } = await run(['doctor', '-r', addresses.join()]);
    expect([code, stdout]).toEqual([1, expect.stringContaining('the network is split')]);
  });

  it('says what to do about a missing secret', async () => {
    const { code, stdout } = await kino(['doctor']);
    expect(stdout).toMatch(/^FAIL .*needs a secret.*\n +Give the secret .* KINO_SECRET/);
    expect(code).toBe(1);
  });

  it.each([
    // A reset that comes before the dial has completed looks like a refusal.
    ['resets', (socket: Socket) => socket.resetAndDestroy(), /as a proxy does|nothing accepts/],
    ['closes', (socket: Socket) => socket.end(), /as a proxy does/],
    [
      'answers in HTTP',
      (socket: Socket) => socket.end('HTTP/1.1 502\r\n\r\n'),
      /not nestjs-kino|the connection closed/,
    ],
  ])('does not blame the secret for a proxy that accepts and %s', async (_, accept, reason) => {
    const proxy = createServer((socket) => accept(socket.on('error', () => {}).resume()));
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void proxy.close());
    const address = `127.0.0.1:${(proxy.address() as AddressInfo).port}`;

    for (const env of [{ KINO_SECRET: secret }, {}]) {
      const { code, stdout } = await run(['doctor', '-r', address], { env });
      expect([code, stdout]).toEqual([1, expect.stringMatching(reason)]);
      expect(stdout).not.toMatch(/secret/i);
    }
  });

  it('fails a bridge while the rendezvous on its other side is down', async () => {
    const [near, far] = [closeLater(await startRendezvous()), closeLater(await startRendezvous())];
    const { bridge, id } = await startBridges({
      from: { rendezvous: far.address },
      to: { rendezvous: near.address },
      routes: ['ping'],
    });
    const doctor = () => run(['doctor', '-r', near.address]);
    expect((await doctor()).code).toBe(0);

    const lost = new Promise((resolve) => bridge.on('rendezvousLost', resolve));
    await Promise.all([far.close(), lost]);
    const { code, stdout } = await doctor();
    expect(stdout).toContain(
      `FAIL  The bridge ${id} is cut off from its other network. Cannot reach the rendezvous at ${far.address}`,
    );
    expect(code).toBe(1);
  });

  it('says what to do about an advertised address that leads nowhere', async () => {
    const address = `127.0.0.1:${await freePort()}`;
    const { id } = await serve('astray', address);
    const { code, stdout } = await kino(['doctor', '--json', '--timeout', '1s'], {
      KINO_SECRET: secret,
    });
    const { ok, checks } = JSON.parse(stdout);
    expect(checks.at(-1)).toEqual({
      check: 'node',
      status: 'fail',
      message: `Cannot reach ${id} at ${address}: nothing accepts connections there.`,
      remedy: expect.stringContaining('"advertise" option'),
    });
    expect([code, ok]).toEqual([1, false]);
  });
});

describe('kino doctor, on routes', () => {
  it('warns of rivals among services and within one, but not of those that say what they are', async () => {
    const controllers = {
      payments: [handles(Charge, () => 1), handles(Ship, () => 1), handles(Ship, () => 2)],
      audit: [handles(Charge, () => 1)],
      mail: [
        handles(Charge, () => 1, { eventsOnly: true }),
        handles(Ship, () => 1, { shared: true }),
      ],
    };
    for (const [service, own] of Object.entries(controllers)) {
      const options = { rendezvous: rendezvous.address, secret, service };
      onTestFinished((await startApp({ options, controllers: own })).close);
    }
    const { code, stdout } = await kino(['doctor', '--json'], { KINO_SECRET: secret });
    const findings = JSON.parse(stdout).checks.filter(({ check }: any) => check === 'route');
    expect([code, findings.map(({ status, message }: any) => `${status} ${message}`)]).toEqual([
      0,
      [
        'warn Several methods in "payments" handle "ship@1"; its log names them.',
        'warn Several services handle "charge@1": "audit", "payments".',
      ],
    ]);
  });
});

it('counts a node that returns its inquiries as reachable, and asks it only once', async () => {
  const { server, id } = await serve('foreign');
  let inquiries = 0;
  server.unwrap<any>().inspector.handlerOf = () => void inquiries++;
  const other = await serve('native');
  const { code, stdout } = await kino(['doctor', '--timeout', '1s'], { KINO_SECRET: secret });
  expect([code, inquiries]).toEqual([0, 1]);
  expect(stdout).toMatch(new RegExp(`${id} at \\S+ answers, and gives no reports`));
  expect(stdout).toMatch(new RegExp(`${other.id} at \\S+ answers\\.`));
});

it('reports a route whose handlers have all gone, as a failure once messages wait for it', async () => {
  const { address } = closeLater(await startRendezvous());
  const start = async (service, controllers) =>
    closeLater(
      await startApp({ options: { rendezvous: address, service, gracePeriodMs: 0 }, controllers }),
    );
  const [mail, { client }] = [
    await start('mail', [answers('mail.send', () => 1)]),
    await start('shop', []),
  ];
  const findings = async () =>
    JSON.parse((await run(['doctor', '--json', '-r', address])).stdout).checks.filter(
      ({ check }) => check === 'route',
    );
  expect(await findings()).toEqual([]);
  await mail.close();
  const message = expect.stringContaining('The handlers of "mail.send" in "mail" have all gone');
  expect(await findings()).toMatchObject([{ status: 'warn', message }]);
  client.emit('mail.send', {});
  expect(await findings()).toMatchObject([{ status: 'fail', message }]);
});

it('warns of a listener that has gone, though another service still hears its event', async () => {
  const { address } = closeLater(await startRendezvous());
  const start = async (service) => {
    const options = { rendezvous: address, service, gracePeriodMs: 0 };
    return closeLater(await startApp({ options, controllers: [hears('news', () => {})] }));
  };
  await start('audit');
  await (await start('mail')).close();
  const { checks } = JSON.parse((await run(['doctor', '--json', '-r', address])).stdout);
  expect(checks.filter(({ check }) => check === 'route')).toMatchObject([
    { status: 'warn', message: 'The handlers of "news" in "mail" have all gone.' },
  ]);
});

it('warns of parked durable messages', async () => {
  const pglite = closeLater(new PGlite());
  const hopeless = () => Promise.reject(new RpcException({ message: 'no', park: true }));
  const { app } = closeLater(
    await startApp({
      options: { rendezvous: rendezvous.address, secret, service: 'shop' },
      imports: [DurableModule.forRoot({ pglite })],
      controllers: [hears('placed', hopeless, { durable: true })],
    }),
  );
  await app.get(DurableHub).emit('placed', {});
  await expect
    .poll(async () => (await kino(['doctor'], { KINO_SECRET: secret })).stdout, { timeout: 30_000 })
    .toContain('WARN  Durable messages of "placed" from "shop" are parked.');
});
