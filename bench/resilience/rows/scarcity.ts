/** A process that is short of descriptors, is probed while it is blocked, or loses a worker thread. */
import 'reflect-metadata';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { MessagePattern } from '@nestjs/microservices';
import { ClientKino, RendezvousModule, RendezvousServer, ServerKino } from 'nestjs-kino';
import type { KinoError } from 'nestjs-kino';
import { lastValueFrom } from 'rxjs';
import { atMost, exactly, ms, note, timed, type Figure, type Row } from '../figures.js';
import type { Stage } from '../stage.js';

const programAt = (name: string): string =>
  fileURLToPath(new URL(`../programs/${name}.js`, import.meta.url));

@Controller()
class PingController {
  @MessagePattern('ping')
  ping() {
    return true;
  }
}

@Module({ controllers: [PingController] })
class PeerModule {}

/** A rendezvous, a client and peers in this process, around a child with a limit of 256 descriptors. */
class Scene {
  readonly #closers: (() => unknown)[] = [];
  rendezvous = '';
  #client: ClientKino | undefined;

  async start(): Promise<void> {
    const module = RendezvousModule.forRoot({ listen: '127.0.0.1:0' });
    const app = await NestFactory.createApplicationContext(module, { logger: false });
    this.#closers.push(() => app.close());
    this.rendezvous = app.get(RendezvousServer).address;
  }

  /** Resolves to the port that the child listens on, once the client has a link to it. */
  async starved(): Promise<number> {
    const command = [process.execPath, programAt('starved'), this.rendezvous];
    const child = spawn('sh', ['-c', 'ulimit -n 256 && exec "$@"', 'sh', ...command], {
      stdio: ['pipe', 'ignore', 'inherit'],
    });
    const client = (this.#client = new ClientKino({ rendezvous: this.rendezvous }));
    this.#closers.push(
      () => client.close(),
      () => child.kill('SIGKILL'),
    );
    await client.waitForRoutes(['release']);
    await this.ask('release');
    const { address } = client.nodes().find(({ service }) => service === 'starved')!;
    return Number(address.split(':')[1]);
  }

  /** Resolves to the id of a new node that answers `ping`. */
  async peer(): Promise<string> {
    const strategy = new ServerKino({ service: 'peer', rendezvous: this.rendezvous });
    const app = await NestFactory.createMicroservice(PeerModule, { strategy, logger: false });
    this.#closers.push(() => app.close());
    await app.listen();
    return strategy.nodeId;
  }

  /** Resolves to the child's answer, or to the code of the call's error. */
  ask(pattern: string, data: unknown = {}): Promise<string | true> {
    return lastValueFrom(this.#client!.send<string | true>(pattern, data)).catch(
      ({ code }: KinoError) => code,
    );
  }

  async close(): Promise<void> {
    for (const close of this.#closers.toReversed()) await close();
  }
}

function inScene(row: (scene: Scene, stage: Stage) => Promise<Figure[]>): Row {
  return async (stage) => {
    const scene = new Scene();
    try {
      await scene.start();
      return await row(scene, stage);
    } finally {
      await scene.close();
    }
  };
}

function is(name: string, measured: string, required: string): Figure {
  return { name, measured, required, passes: measured === required };
}

const dial = inScene(async (scene, stage) => {
  await scene.starved();
  const figures: Figure[] = [];
  for (let free = 0; free <= 8; free++) {
    const peer = await scene.peer();
    await scene.ask('starve', free);
    const [first, tookMs] = await timed(scene.ask('call', peer));
    const outcome = String(first).replace(/:.*EMFILE.*/, ' (EMFILE)');
    figures.push({
      name: `a dial with ${free} descriptors free`,
      measured: `${outcome.split(':')[0]} in ${ms(tookMs)}`,
      required: 'a reply, or EMFILE',
      passes: /^replied|EMFILE/.test(outcome),
    });
    if ((await scene.ask('release')) !== true) return [...figures, is('then', 'frozen', 'alive')];
    if (first === 'replied') continue;
    const [, healedMs] = await timed(
      stage.until(async () => (await scene.ask('call', peer)) === 'replied'),
    );
    figures.push(atMost('  a reply, once more are free', healedMs, 5_000, ms));
  }
  return figures;
});

const accept = inScene(async (scene, stage) => {
  const port = await scene.starved();
  await scene.ask('starve', 0);
  const intruder = connect(port, '127.0.0.1').on('error', () => {});
  let [failed, slowestMs] = [0, 0];
  for (const end = performance.now() + 12_000; performance.now() < end; await stage.sleep(10)) {
    const [answer, tookMs] = await timed(scene.ask('starve', 0));
    if (answer !== true) failed++;
    slowestMs = Math.max(slowestMs, tookMs);
  }
  await scene.ask('release');
  const greeted = once(intruder, 'data').then(() => 'accepted');
  const outcome = await Promise.race([greeted, stage.sleep(2_000)]).catch(() => {});
  intruder.destroy();
  return [
    exactly('calls that fail in 12 s with none free', failed, 0),
    atMost('the slowest call', slowestMs, 500, ms),
    note('the waiting connection, once some are free', outcome ?? 'dropped'),
  ];
});

const probes = inScene(async (scene, stage) => {
  const port = await scene.starved();
  const blocked = scene.ask('block', 25_000);
  await stage.sleep(200);
  for (let count = 0; count < 1_000; count++) {
    const probe = connect(port, '127.0.0.1');
    await once(probe, 'connect');
    probe.destroy();
    await stage.sleep(2);
  }
  const answer = await blocked;
  return [
    is('a call through 25 s and 1,000 probes', answer === true ? 'replied' : answer, 'replied'),
  ];
});

const workers = inScene(async ({ rendezvous }) => {
  const figures: Figure[] = [];
  for (const ending of ['throws', 'exits', 'is terminated']) {
    const args = [programAt('threaded'), rendezvous, ending];
    const outcome = await promisify(execFile)(process.execPath, args, { timeout: 30_000 }).then(
      ({ stdout }) => `lives, client ${stdout.trim()}`,
      ({ signal, code }) => `ends with ${signal ?? code}`,
    );
    figures.push(is(`a process whose worker ${ending}`, outcome, 'lives, client refused'));
  }
  return figures;
});

export const scarcity = { dial, accept, probes, workers };
