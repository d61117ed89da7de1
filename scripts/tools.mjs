// Finds and runs the development tools. It imports only Node, as nothing may be installed yet.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const root = fileURLToPath(new URL('..', import.meta.url));

/** Installs the locked dependencies, unless all are there. */
export async function installIfMissing() {
  const manifest = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  const names = Object.keys({ ...manifest.dependencies, ...manifest.devDependencies });
  if (names.every((name) => existsSync(join(root, 'node_modules', name, 'package.json')))) return;
  console.error('Installing dependencies...');
  const flags = [
    // NODE_ENV=production would leave out the compiler.
    '--include=dev',
    // `prepare` would bring us back here, and the addons come prebuilt.
    '--ignore-scripts',
    // The npm that runs this script hands its own flags down.
    '--no-global --no-dry-run',
    '--no-save --no-audit --no-fund --loglevel=error',
  ];
  await succeed(spawn(`npm install ${flags.join(' ')}`, { ...options, shell: true }));
}

export function tsc(...args) {
  return runInstalled('typescript/bin/tsc', args);
}

export function nest(...args) {
  return runInstalled('@nestjs/cli/bin/nest.js', args);
}

export function vitest(...args) {
  return runInstalled('vitest/vitest.mjs', args);
}

/** Tools write to stderr, because stdout belongs to the command that needed them: `npm pack`, say. */
const options = { cwd: root, stdio: ['ignore', 2, 2] };

function runInstalled(script, args) {
  return succeed(spawn(process.execPath, [join(root, 'node_modules', script), ...args], options));
}

/** A tool that fails has said why, so a stack trace from here would add nothing. */
async function succeed(child) {
  const [code] = await once(child, 'exit');
  if (code !== 0) process.exit(code ?? 1);
}
