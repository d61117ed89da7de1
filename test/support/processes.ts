import { spawn, type ChildProcess } from 'node:child_process';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { onTestFinished, TestRunner } from 'vitest';
import { until } from './waiting.js';

const built = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
}

/** A Node process that belongs to the current test, and is killed when that ends. */
export class Child {
  readonly stdout: string[] = [];
  readonly stderr: string[] = [];
  /** Resolves when the process has ended and all its output is read. */
  readonly exited: Promise<Exit>;
  readonly #process: ChildProcess;
  #exit: Exit | undefined;

  constructor(file: string, args: string[] = [], env: NodeJS.ProcessEnv = {}) {
    // The developer's own settings would change what is tested.
    const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('KINO_'));
    const child = (this.#process = spawn(process.execPath, [file, ...args], {
      env: { ...Object.fromEntries(inherited), NO_COLOR: '1', ...env },
    }));
    for (const name of ['stdout', 'stderr'] as const) {
      createInterface(child[name]).on('line', (line) => this[name].push(line));
    }
    this.exited = new Promise((resolve, reject) => {
      child.on('error', reject);
      child.on('close', (code, signal) => resolve((this.#exit = { code, signal })));
    });
    onTestFinished(async () => void (await this.stop('SIGKILL')));
  }

  signal(signal: NodeJS.Signals): void {
    skipIfUnsupported(signal);
    this.#process.kill(signal);
  }

  /** Sends the signal, and waits for the process to end. */
  stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<Exit> {
    this.signal(signal);
    return this.exited;
  }

  /** Waits for a line of standard output. Fails, with all the output, if none comes. */
  async line(pattern: RegExp): Promise<RegExpExecArray> {
    const find = () => this.stdout.map((line) => pattern.exec(line)).find((match) => match);
    await until(() => find() ?? this.#exit).catch(() => {});
    const match = find();
    if (match) return match;
    const state = this.#exit ? `ended with ${JSON.stringify(this.#exit)}` : 'is still running';
    const output = [...this.stdout, ...this.stderr].join('\n');
    throw new Error(`No line matches ${pattern}. The process ${state}, and wrote:\n${output}`);
  }

  /** Waits for what a fixture passes to `report(name, value)`. */
  async report<Value = any>(name: string): Promise<Value> {
    const { input } = await this.line(new RegExp(`^\\{"report":"${name}",`));
    return JSON.parse(input).value;
  }
}

/** Runs `test/fixtures/<name>.ts`, as compiled. It reads its settings with `settings()`. */
export function startFixture<Settings>(name: string, settings: Settings): Child {
  return new Child(built(`build/fixtures/${name}.js`), [JSON.stringify(settings)]);
}

/** Runs the `kino` command, as compiled. */
export function startKino(args: string[], env?: NodeJS.ProcessEnv): Child {
  return new Child(built('dist/esm/tools/cli/main.js'), args, env);
}

/** Runs `kino rendezvous`, by default on a free port, and waits until it listens. */
export async function startRendezvousProcess(listen = '127.0.0.1:0', env?: NodeJS.ProcessEnv) {
  const child = startKino(['rendezvous', '--listen', listen], env);
  const [, address] = await child.line(/listening on (\S+)/);
  return Object.assign(child, { address: address! });
}

/** Windows cannot stop a process and continue it, so a test that does so skips itself there. */
export function skipIfUnsupported(signal: NodeJS.Signals): void {
  if (signal === 'SIGSTOP' && process.platform === 'win32')
    TestRunner.getCurrentTest()!.context.skip('Windows has no SIGSTOP.');
}
