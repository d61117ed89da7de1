import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { register } from 'node:module';
import { fileURLToPath } from 'node:url';

/** The other transports' packages live here, so that the root install does without them. */
export const PEERS = new URL('../../../bench/peers/', import.meta.url);

/** Returns whether they are there. */
export function installPeers(): boolean {
  const { dependencies } = JSON.parse(readFileSync(new URL('package.json', PEERS), 'utf8'));
  const isThere = (name: string): boolean => existsSync(new URL(`node_modules/${name}`, PEERS));
  if (Object.keys(dependencies).every(isThere)) return true;
  console.error('Installing the other transports into bench/peers...');
  const command = 'npm ci --ignore-scripts --no-audit --no-fund --loglevel=error';
  return spawnSync(command, { cwd: PEERS, shell: true, stdio: ['ignore', 2, 2] }).status === 0;
}

/** What a child needs for Nest's `require` of a transport's package to find it. */
export const PEER_ENV = { NODE_PATH: fileURLToPath(new URL('node_modules', PEERS)) };

/** And for Nest's `import` of one. */
export function resolvePeers(): void {
  const hook = `export const resolve = (name, context, next) =>
    next(name, context).catch(() => next(name, { ...context, parentURL: ${JSON.stringify(PEERS)} }));`;
  register(`data:text/javascript,${encodeURIComponent(hook)}`);
}
