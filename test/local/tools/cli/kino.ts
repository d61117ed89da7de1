import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';
import { useCluster } from '../../../support/cluster.js';

export const MAIN = fileURLToPath(
  new URL('../../../../dist/esm/tools/cli/main.js', import.meta.url),
);

export interface RunOptions {
  /** Without it, standard input is the null device. */
  input?: string | Buffer;
  env?: NodeJS.ProcessEnv;
  /** What to run in place of the command itself, with the same arguments. */
  program?: string[];
}

/** Starts `kino`. Its output gathers in `output`, which `ended` resolves to with the exit code. */
export function start(
  args: string[],
  { input, env, program = [process.execPath, MAIN] }: RunOptions = {},
) {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('KINO_'));
  const child = spawn(program[0]!, [...program.slice(1), ...args], {
    env: { ...Object.fromEntries(inherited), ...env },
    stdio: [input === undefined ? 'ignore' : 'pipe', 'pipe', 'pipe'],
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  child.stdin?.end(input);
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) {
    child[name]!.setEncoding('utf8').on('data', (text) => (output[name] += text));
  }
  const ended = once(child, 'close').then(([code]) => ({ code: code as number | null, ...output }));
  return { child, output, ended };
}

export function run(args: string[], options?: RunOptions) {
  return start(args, options).ended;
}

/** A network on loopback, and the command pointed at it. */
export function useNetwork() {
  const cluster = useCluster('zeromq', { newestFirst: true });
  const launch = (args: string[], options: RunOptions = {}) =>
    start(args, {
      ...options,
      env: { KINO_RENDEZVOUS: cluster.options.rendezvous, ...options.env },
    });
  return {
    cluster,
    launch,
    kino: (args: string[], options?: RunOptions) => launch(args, options).ended,
    serve: (service: string, ...controllers: any[]) =>
      cluster.app(service, { controllers, options: { gracePeriodMs: 0 } }),
  };
}

export const printed = (stdout: string) => ({ code: 0, stdout, stderr: '' });

/** Each line of a table as its cells. */
export const cellsOf = (text: string) =>
  text
    .trimEnd()
    .split('\n')
    .map((line) => line.trim().split(/ {2,}/));

export function fileWith(content: string | Buffer): string {
  const folder = mkdtempSync(join(tmpdir(), 'kino-cli-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const path = join(folder, 'input.json');
  writeFileSync(path, content);
  return path;
}

/** As Windows PowerShell's `>` writes it. */
export const utf16 = (text: string) => Buffer.from(`\ufeff${text}\r\n`, 'utf16le');
