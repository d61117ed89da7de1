import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { copyFileSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

/** What `npx kino` runs. */
export const KINO_CLI = new URL('tools/cli/main.js', import.meta.resolve('nestjs-kino'));

/** From where this file is compiled to. */
const RIGHTS = new URL('../../../sample-app/kino.access.jsonc', import.meta.url);

/** A secret, and a copy of the shop's access file with new keys. They last as long as this process. */
export class Keys {
  readonly folder = mkdtempSync(join(tmpdir(), 'kino-shop-'));
  readonly accessFile = join(this.folder, 'kino.access.jsonc');
  readonly #secret = randomBytes(32).toString('base64');
  readonly #credentials = new Map<string, string>();

  constructor() {
    process.once('exit', () => rmSync(this.folder, { recursive: true, force: true }));
    copyFileSync(RIGHTS, this.accessFile);
    writeFileSync(join(this.folder, 'secret'), this.#secret);
  }

  /** Runs `kino access add`, and leaves the credential in a file with the service's name. */
  async add(service: string): Promise<void> {
    const args = [fileURLToPath(KINO_CLI), 'access', 'add', service, '--access', this.accessFile];
    const { stdout } = await promisify(execFile)(process.execPath, args);
    this.#credentials.set(service, stdout);
    writeFileSync(join(this.folder, service), stdout);
  }

  envOf(service: string): Record<string, string> {
    return { KINO_SECRET: this.#secret, KINO_CREDENTIAL: this.#credentials.get(service)! };
  }
}
