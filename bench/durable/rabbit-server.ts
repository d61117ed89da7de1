import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { freePorts } from '../support/ports.js';

/** Debian's script on the path would switch to the user and the folders of the system's own broker. */
const DEBIAN_PROGRAM = '/usr/lib/rabbitmq/bin/rabbitmq-server';

/** A RabbitMQ broker with default settings, on loopback and in a folder of its own. */
export class RabbitServer {
  private constructor(
    private readonly folder: string,
    private readonly processes: readonly ChildProcess[],
    readonly url: string,
  ) {}

  static async create(): Promise<RabbitServer> {
    const folder = mkdtempSync(join(tmpdir(), 'kino-rabbit-'));
    const [port, distributionPort, mapperPort] = await freePorts(3);
    const env = {
      ...process.env,
      HOME: folder,
      ERL_EPMD_PORT: String(mapperPort),
      ERL_EPMD_ADDRESS: '127.0.0.1',
      RABBITMQ_NODENAME: 'bench@localhost',
      RABBITMQ_NODE_IP_ADDRESS: '127.0.0.1',
      RABBITMQ_NODE_PORT: String(port),
      RABBITMQ_DIST_PORT: String(distributionPort),
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: '-kernel inet_dist_use_interface {127,0,0,1}',
      RABBITMQ_MNESIA_BASE: join(folder, 'data'),
      RABBITMQ_LOG_BASE: join(folder, 'log'),
      RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'plugins'),
    };
    // Erlang would otherwise start its port mapper as a daemon, which outlives the benchmark.
    const mapper = spawn('epmd', [], { env, stdio: 'ignore' });
    const program = existsSync(DEBIAN_PROGRAM) ? DEBIAN_PROGRAM : 'rabbitmq-server';
    const broker = spawn(program, [], { env, cwd: folder, stdio: ['ignore', 'pipe', 'inherit'] });
    const server = new RabbitServer(folder, [broker, mapper], `amqp://127.0.0.1:${port}`);
    await Promise.all([once(mapper, 'spawn'), once(broker, 'spawn')]);
    for await (const line of createInterface(broker.stdout)) {
      if (line.includes('completed with')) return server;
    }
    await server.close();
    throw new Error('RabbitMQ did not start.');
  }

  async close(): Promise<void> {
    for (const each of this.processes) if (each.kill()) await once(each, 'exit');
    rmSync(this.folder, { recursive: true, force: true });
  }
}
