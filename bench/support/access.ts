import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** The path of an access file, and the credentials of its services and of `rendezvous`. */
export interface AccessFile {
  path: string;
  credentials: Record<string, string>;
}

// Running `kino access add` for each of 200 services would take a minute.
const { Credential } = (await import(
  new URL('core/network/credential.js', import.meta.resolve('nestjs-kino')).href
)) as { Credential: { issue(service: string, pins: string[]): { key: string; reveal(): string } } };

/** Writes a file that enforces these rights, and lasts until this process ends. */
export function accessFile(rights: Record<string, object>): AccessFile {
  const folder = mkdtempSync(join(tmpdir(), 'kino-bench-'));
  process.once('exit', () => rmSync(folder, { recursive: true, force: true }));
  const file: AccessFile = { path: join(folder, 'kino.access.jsonc'), credentials: {} };
  const keysFor = (service: string, pins: string[]): string[] => {
    const credential = Credential.issue(service, pins);
    file.credentials[service] = credential.reveal();
    return [credential.key];
  };
  const keys = keysFor('rendezvous', []);
  const services = Object.entries(rights).map(([service, own]) => [
    service,
    { keys: keysFor(service, keys), ...own },
  ]);
  const policy = {
    serial: 1,
    mode: 'enforce',
    rendezvous: { keys },
    services: Object.fromEntries(services),
  };
  writeFileSync(file.path, JSON.stringify(policy));
  return file;
}
