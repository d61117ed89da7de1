import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { UNPRIVILEGED } from '../../bench/support/postgres-server.js';
import { drained, ear, POSTGRES_URL, useDurable } from '../support/durable.js';
import { freePort } from '../support/ports.js';
import { hears } from '../support/scripted.js';
import { range } from '../support/traffic.js';
import { until } from '../support/waiting.js';

const world = useDurable();

async function startPooler() {
  const port = await freePort();
  const folder = mkdtempSync(join(tmpdir(), 'kino-pooler-'));
  chmodSync(folder, 0o755);
  writeFileSync(
    join(folder, 'pgbouncer.ini'),
    `[databases]\npostgres = host=127.0.0.1 port=${new URL(POSTGRES_URL!).port} user=postgres\n` +
      `[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = ${port}\nunix_socket_dir =\n` +
      'auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n',
  );
  const env = { PATH: `${process.env.PATH}:/usr/sbin` };
  const pooler = spawn('pgbouncer', ['pgbouncer.ini'], { ...UNPRIVILEGED, cwd: folder, env });
  let log = '';
  pooler.stderr.on('data', (chunk) => (log += chunk));
  await once(pooler, 'spawn');
  onTestFinished(() => {
    pooler.kill('SIGKILL');
    rmSync(folder, { recursive: true });
  });
  await until(() => log.includes('process up'));
  return `postgres://postgres@127.0.0.1:${port}/postgres`;
}

it.each([true, false])(
  'works behind PgBouncer in transaction mode, with listen: %s',
  async (listen) => {
    const connectionString = await startPooler();
    const mail = ear();
    await world.listener('mail', [hears('news', mail.script, { durable: true })]);
    const replicas = await Promise.all(
      range(2).map(() =>
        world.producer({ subscriptions: 1, durable: { connectionString, listen } }),
      ),
    );
    for (const n of range(50)) await replicas[n % 2].durable.emit('news', n, { key: 'k' });
    await until(() => mail.heard.length === 50);
    await drained(replicas[0].durable);
    expect(mail.heard).toEqual(range(50));
    for (const replica of replicas) await replica.close();
  },
);
