// Calls through `kino sidecar`, beside the same HTTP call made directly, and its memory under a long stream.
// npm run bench:sidecar -- --rounds 5
import 'reflect-metadata';
import { deepEqual } from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { Agent, request, type IncomingMessage } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { ClientKino } from 'nestjs-kino';
import { firstValueFrom } from 'rxjs';
import { HOST } from '../speed/contenders/contender.js';
import { payloadsOf, type PayloadSpec } from '../speed/payloads.js';
import { whole } from '../speed/report.js';
import { Child } from '../support/child.js';
import { freePorts } from '../support/ports.js';
import { quantile } from '../support/quantile.js';
import type { commands } from './server.js';

const IN_FLIGHT = 16;
const PAGES = 10_000;
const TOKENS = {
  KINO_SIDECAR_TOKEN: 'for-the-benchmark-alone',
  KINO_APP_TOKEN: 'for-the-benchmark-too',
};

const { values: flags } = parseArgs({ options: { rounds: { type: 'string', default: '5' } } });
const [rendezvousPort, appPort, sidecarPort] = (await freePorts(3)) as [number, number, number];
const rendezvous = `${HOST}:${rendezvousPort}`;
const agent = new Agent({ keepAlive: true });

async function post(
  port: number,
  path: string,
  payload: unknown,
  accept = 'application/json',
): Promise<IncomingMessage> {
  const body = JSON.stringify(payload);
  const headers = {
    accept,
    authorization: `Bearer ${TOKENS.KINO_SIDECAR_TOKEN}`,
    'content-length': Buffer.byteLength(body),
  };
  return (
    await once(
      request({ host: HOST, port, path, method: 'POST', headers, agent }).end(body),
      'response',
    )
  )[0];
}

async function rateOf(
  call: (payload: unknown) => Promise<unknown>,
  payloads: unknown[],
  ms: number,
): Promise<number> {
  deepEqual(await call(payloads[0]), payloads[0]);
  const start = performance.now();
  let calls = 0;
  const keepOneGoing = async (): Promise<void> => {
    while (performance.now() < start + ms) {
      const payload = payloads[calls++ % payloads.length] as { length: number };
      if (((await call(payload)) as typeof payload).length !== payload.length)
        throw new Error('A reply is wrong.');
    }
  };
  await Promise.all(Array.from({ length: IN_FLIGHT }, keepOneGoing));
  return (1_000 * calls) / (performance.now() - start);
}

const servers = [0, 1].map(() => new Child<typeof commands>(new URL('server.js', import.meta.url)));
await Promise.all([servers[0]!.run('app', appPort), servers[1]!.run('nest', rendezvous)]);
const cli = fileURLToPath(new URL('tools/cli/main.js', import.meta.resolve('nestjs-kino')));
const args = `sidecar -r ${rendezvous} --service app --listen ${HOST}:${sidecarPort} --app http://${HOST}:${appPort} --handle app.echo=/`;
const sidecar = spawn(process.execPath, [cli, ...args.split(' ')], {
  env: { ...process.env, ...TOKENS },
  stdio: ['ignore', 'ignore', 'inherit'],
});
const client = new ClientKino({ rendezvous });
const residentMb = (): number =>
  Number(execFileSync('ps', ['-o', 'rss=', '-p', `${sidecar.pid}`])) / 1024;

try {
  await client.waitForRoutes(['app.echo']);
  const ways = [
    (payload: unknown) => post(appPort, '/', payload).then(json),
    (payload: unknown) => firstValueFrom(client.send('app.echo', payload)),
    (payload: unknown) => post(sidecarPort, '/send/nest.echo', payload).then(json),
  ];
  console.log(
    `Node ${process.version}, ${IN_FLIGHT} in flight. Medians of ${flags.rounds} rounds of 1 s.\n`,
  );
  console.log(
    '| Echoed | Direct HTTP, a second | Nest to the app | The app to Nest |\n| --- | --: | --: | --: |',
  );
  for (const [title, spec] of [
    ['100 bytes', ['text', 100]],
    ['100 rows', ['orders', 100]],
  ] as [string, PayloadSpec][]) {
    const payloads = payloadsOf(spec, 1);
    const rates = ways.map((): number[] => []);
    for (let round = -2; round < Number(flags.rounds); round++) {
      for (const [index, way] of ways.entries()) {
        const rate = await rateOf(way, payloads, 1_000);
        if (round >= 0) rates[index]!.push(rate);
      }
    }
    const [direct, ...others] = rates.map((each) => quantile(each, 0.5)) as [number, ...number[]];
    const cells = others.map((rate) => `${whole(rate)} (${(rate / direct).toFixed(2)})`);
    console.log(`| ${[title, whole(direct), ...cells].join(' | ')} |`);
  }

  const marks = [residentMb()];
  let bytes = 0;
  for await (const chunk of await post(
    sidecarPort,
    '/send/nest.pages',
    PAGES,
    'text/event-stream',
  )) {
    if ((bytes += chunk.length) < marks.length * 1e8) continue;
    // The reader stops for a while, which a producer that is not held back would use to fill memory.
    await delay(500);
    marks.push(residentMb());
  }
  console.log(
    `\n${whole(bytes / 1e6)} MB streamed. The sidecar's resident MB, before and at each 100 MB: ${marks.map(whole).join(', ')}.`,
  );
} finally {
  await client.close();
  agent.destroy();
  sidecar.kill('SIGKILL');
  await Promise.all(servers.map((server) => server.stop('SIGKILL')));
}
