import { spawn, spawnSync, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { accessFile } from '../support/access.js';
import { Child } from '../support/child.js';
import { freePorts } from '../support/ports.js';
import { HOST, type Venue } from './contenders/contender.js';
import { RIGHTS } from './contenders/kino.js';
import { PEER_ENV } from './peers.js';
import type { commands, Load } from './player.js';
import type { Entry } from './works.js';

export interface Measurement {
  readonly perSecond: number;
  readonly p50Ms: number;
  readonly p99Ms: number;
  /** Of all its processes together, the broker included. */
  readonly cpuMicros: number;
  /** Events that were sent and never handled. */
  readonly lost: number;
}

export interface StartUp {
  readonly connectMs: number;
  readonly firstCallMs: number;
}

const BROKERS: Record<string, [program: string, args: (port: number) => string[]]> = {
  nats: ['nats-server', (port) => ['--addr', HOST, '--port', `${port}`]],
  redis: ['redis-server', (port) => ['--bind', HOST, '--port', `${port}`, '--save', '']],
};

/** Debian puts nats-server in /usr/sbin, which is not on every user's path. */
const BROKER_ENV = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin` };

/** The program that an entry needs and this machine lacks. */
export function missingBroker({ contender }: Entry): string | undefined {
  const [program] = BROKERS[contender] ?? [];
  return program && spawnSync(program, ['--version'], { env: BROKER_ENV }).error
    ? program
    : undefined;
}

/** The processes of one entry, all on loopback. */
export class Team {
  readonly #players: Child<typeof commands>[] = [];
  #broker: ChildProcess | undefined;

  constructor(
    readonly entry: Entry,
    private readonly seed: number,
  ) {}

  async start(): Promise<StartUp> {
    const { contender, servers = 1, crowd, isKino, burst, hasAccess } = this.entry;
    const [broker, farBroker, ...ports] = await freePorts(servers + 2);
    const venue: Venue = {
      broker: broker!,
      farBroker: farBroker!,
      ports,
      crowd,
      access: hasAccess ? accessFile(RIGHTS) : undefined,
    };
    const [program, args] = BROKERS[contender] ?? [];
    if (program) {
      this.#broker = spawn(program, args!(venue.broker), { env: BROKER_ENV, stdio: 'ignore' });
      await untilListening(venue.broker);
    }
    if (isKino) await this.#spawn().run('rendezvous', venue, contender.startsWith('secret'));
    await Promise.all(ports.map((_, index) => this.#spawn().run('serve', contender, venue, index)));
    const client = this.#spawn();
    const startUp = await client.run('connect', contender, venue, Boolean(burst));
    if (burst) await client.run('burst', burst);
    return startUp;
  }

  verify(load: Load): Promise<void> {
    return this.#players.at(-1)!.run('verify', { ...load, ...this.entry.load }, this.seed);
  }

  async measure(common: Load, durationMs: number): Promise<Measurement> {
    const load = { ...common, ...this.entry.load };
    const [server, client] = this.#players.slice(-2);
    const cpuBefore = await this.#cpuMicros();
    const start = performance.now();
    const calls = await client!.run('load', load, this.seed, durationMs);
    const done = load.call === 'emit' ? await server!.run('handled', calls) : calls;
    const seconds = (performance.now() - start) / 1000;
    const cpuMicros = ((await this.#cpuMicros()) - cpuBefore) / done;
    return {
      perSecond: done / seconds,
      cpuMicros,
      lost: calls - done,
      ...(await client!.run('latency', calls)),
    };
  }

  async stop(): Promise<void> {
    this.#broker?.kill('SIGKILL');
    await Promise.all(this.#players.map((player) => player.stop('SIGKILL')));
  }

  #spawn(): Child<typeof commands> {
    const player = new Child<typeof commands>(new URL('player.js', import.meta.url), PEER_ENV);
    this.#players.push(player);
    return player;
  }

  async #cpuMicros(): Promise<number> {
    const players = await Promise.all(this.#players.map((player) => player.run('cpuMicros')));
    return players.reduce((sum, micros) => sum + micros, cpuMicrosOf(this.#broker?.pid));
  }
}

/** Only Linux tells this, in hundredths of a second. */
function cpuMicrosOf(pid: number | undefined): number {
  if (!existsSync(`/proc/${pid}/stat`)) return 0;
  const [user, system] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(' ').slice(13, 15);
  return (Number(user) + Number(system)) * 10_000;
}

async function untilListening(port: number): Promise<void> {
  for (let tries = 100; ; tries--, await delay(50)) {
    const socket = connect(port, HOST);
    try {
      return void (await once(socket, 'connect'));
    } catch (error) {
      if (tries === 0) throw error;
    } finally {
      socket.destroy();
    }
  }
}
