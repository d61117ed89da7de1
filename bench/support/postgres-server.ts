import { execFile } from 'node:child_process';
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { freePorts } from './ports.js';

const DEBIAN_FOLDER = '/usr/lib/postgresql';
/** PostgreSQL refuses to run as root, so root runs it as `nobody`. */
export const UNPRIVILEGED = process.getuid?.() === 0 ? { uid: 65_534, gid: 65_534 } : undefined;

/** A PostgreSQL server with default settings, on loopback and in a folder of its own. */
export class PostgresServer {
  private constructor(
    private readonly folder: string,
    public port: number,
  ) {}

  static async create(): Promise<PostgresServer> {
    const server = await PostgresServer.#reserve();
    await server.#run(
      'initdb',
      '-U',
      'postgres',
      '-A',
      'trust',
      '-E',
      'UTF8',
      '--no-locale',
      '--no-sync',
    );
    await server.start();
    return server;
  }

  static async #reserve(): Promise<PostgresServer> {
    const folder = mkdtempSync(join(tmpdir(), 'kino-postgres-'));
    if (UNPRIVILEGED) chownSync(folder, UNPRIVILEGED.uid, UNPRIVILEGED.gid);
    const [port] = await freePorts(1);
    return new PostgresServer(folder, port!);
  }

  get url(): string {
    return `postgres://postgres@127.0.0.1:${this.port}/postgres`;
  }

  start(port = this.port): Promise<void> {
    const options = `-h 127.0.0.1 -p ${(this.port = port)} -k ${this.folder}`;
    return this.#run('pg_ctl', 'start', '-w', '-l', join(this.folder, 'log'), '-o', options);
  }

  /** A running standby that streams from this server. */
  async standby(): Promise<PostgresServer> {
    const standby = await PostgresServer.#reserve();
    await standby.#run(
      'pg_basebackup',
      '-d',
      this.url,
      '--write-recovery-conf',
      '--checkpoint=fast',
      '--no-sync',
    );
    await standby.start();
    return standby;
  }

  promote(): Promise<void> {
    return this.#run('pg_ctl', 'promote', '-w');
  }

  /** Shuts it down cleanly, and starts it again. */
  async restart(): Promise<void> {
    await this.#run('pg_ctl', 'stop', '-w', '-m', 'fast');
    await this.start();
  }

  /** Ends it with no checkpoint, so that the next start has to recover. */
  crash(): Promise<void> {
    return this.#run('pg_ctl', 'stop', '-w', '-m', 'immediate');
  }

  async close(): Promise<void> {
    await this.crash().catch(() => {});
    rmSync(this.folder, { recursive: true, force: true });
  }

  async #run(program: string, ...args: string[]): Promise<void> {
    const { folder } = this;
    const options = { ...UNPRIVILEGED, cwd: folder };
    await promisify(execFile)(pathOf(program), ['-D', join(folder, 'data'), ...args], options);
  }
}

/** Debian keeps the server's programs off the path. */
export function pathOf(program: string): string {
  const versions = existsSync(DEBIAN_FOLDER) ? readdirSync(DEBIAN_FOLDER) : [];
  const newest = versions.toSorted((a, b) => Number(b) - Number(a))[0];
  return newest ? join(DEBIAN_FOLDER, newest, 'bin', program) : program;
}
