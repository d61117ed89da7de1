import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

/** Longer than twice `gracePeriodMs`: a service waits that long for its work, and again for what it owes. */
const STOP_TIMEOUT_MS = 25_000;
const PRINT_TIMEOUT_MS = 30_000;

export interface ProgramOptions {
  name: string;
  script: URL;
  args?: string[];
  env?: Record<string, string>;
  /** The line that it prints once it is up. */
  readyLine: RegExp;
}

/** A child process, whose output is shown under its name from the moment that it is up. */
export class Program {
  readonly name: string;
  /** Resolves to what `readyLine` captured. */
  readonly ready: Promise<string>;
  /** Rejects unless the program ended cleanly, or by the signal that asked it to. */
  readonly ended: Promise<void>;
  readonly #child: ChildProcess;
  /** The last lines that it has printed. */
  #lines: string[] = [];
  #isKilled = false;

  constructor({ name, script, args = [], env, readyLine }: ProgramOptions) {
    const child = spawn(process.execPath, [fileURLToPath(script), ...args], {
      env: { ...process.env, NO_COLOR: '1', FORCE_COLOR: undefined, ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    this.name = name;
    this.#child = child;
    process.once('exit', () => child.kill());

    const show = (line: string) => console.log(`${name.padEnd(13)} | ${withoutPreamble(line)}`);
    createInterface(child.stderr).on('line', show);
    this.ready = new Promise((resolve) => {
      let isShown = false;
      // Ctrl-C reaches every process at once, so each would warn that the others have gone.
      process.once('SIGINT', () => (isShown = false));
      createInterface(child.stdout).on('line', (line) => {
        this.#lines = [...this.#lines.slice(-20), line];
        const match = readyLine.exec(line);
        if (match) resolve(match[1] ?? '');
        isShown ||= match !== null;
        if (isShown) show(line);
      });
    });

    this.ended = new Promise((resolve, reject) => {
      child.once('error', reject).once('close', (code, signal) => {
        // Nest raises the signal again once its shutdown hooks have run.
        if (code === 0 || this.#isKilled || signal === 'SIGTERM' || signal === 'SIGINT') resolve();
        else reject(new Error(`${name} ended with ${signal ?? `exit code ${code}`}`));
      });
    });
    // Whoever stops the program hears of a failure, however early it came.
    this.ended.catch(() => {});
  }

  /** Resolves when one of its recent lines matches. */
  async printed(pattern: RegExp): Promise<void> {
    const signal = AbortSignal.timeout(PRINT_TIMEOUT_MS);
    while (!this.#lines.some((line) => pattern.test(line)))
      await once(this.#child.stdout!, 'data', { signal });
  }

  /** Ends it with no chance to finish anything. */
  kill(): Promise<void> {
    this.#isKilled = true;
    this.#child.kill('SIGKILL');
    return this.ended;
  }

  stop(): Promise<void> {
    this.#child.kill('SIGTERM');
    setTimeout(() => this.#child.kill('SIGKILL'), STOP_TIMEOUT_MS).unref();
    return this.ended;
  }
}

/** Drops the process id, the time and the usual level from a line of Nest's logger. */
function withoutPreamble(line: string): string {
  return line.replace(/^\[Nest\] .*? (?:LOG |(?=WARN |ERROR ))/, '');
}
