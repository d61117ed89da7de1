import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { KinoError } from 'nestjs-kino';

/** How many calls ended in each way: `replied`, or an error's code. */
export type Outcomes = Record<string, number>;

export const outcomeOf = (call: Promise<unknown>): Promise<string> =>
  call.then(
    () => 'replied',
    (error: Partial<KinoError>) => error.code ?? String(error.message),
  );

export function count(outcomes: Outcomes, outcome: string): Outcomes {
  outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
  return outcomes;
}

/** Keeps a number of calls in flight until it is stopped. Each is given the next number. */
export class Load {
  readonly #outcomes: Outcomes = {};
  readonly #callers: Promise<void>[];
  #sent = 0;
  #slowestMs = 0;
  #isStopped = false;

  constructor(inFlight: number, call: (index: number) => Promise<unknown>, pauseMs = 0) {
    this.#callers = Array.from({ length: inFlight }, async () => {
      while (!this.#isStopped) {
        const start = performance.now();
        count(this.#outcomes, await outcomeOf(call(this.#sent++)));
        this.#slowestMs = Math.max(this.#slowestMs, performance.now() - start);
        await (pauseMs > 0 ? sleep(pauseMs) : nextTurn());
      }
    });
  }

  async stop() {
    this.#isStopped = true;
    await Promise.all(this.#callers);
    const { replied: _, ...failures } = this.#outcomes;
    return { sent: this.#sent, failures, slowestMs: this.#slowestMs };
  }
}
