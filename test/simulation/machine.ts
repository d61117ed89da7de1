import type { ConnectionListener, Network } from '../../lib/core/network/network.js';
import type { Clock } from '../../lib/core/runtime/clock.js';
import { Log } from '../../lib/core/runtime/log.js';
import type { Runtime } from '../../lib/core/runtime/runtime.js';
import type { Dice } from './dice.js';
import type { VirtualTime } from './virtual-time.js';

/** One simulated process: a clock of its own, and an event loop that can stall or die. */
export class Machine {
  readonly runtime: Runtime;
  readonly network: Network;
  readonly logs: string[] = [];
  isDead = false;
  bytesHeard = 0;
  bytesSent = 0;
  readonly #time: VirtualTime;
  #pausedMs = 0;
  #stalled: (() => void)[] | undefined;

  /** Its clock starts anywhere, and runs fast or slow by up to `drift`. */
  constructor(time: VirtualTime, network: Network, dice: Dice, drift = 0.0005) {
    this.#time = time;
    const start = dice.between(0, 1e6);
    const rate = 1 + drift * dice.pick([-1, 1, 2 * dice.random() - 1]);
    const clock: Clock = {
      now: () => start + (time.now() - this.#pausedMs) * rate,
      after: (delayMs, task) => {
        let isCancelled = false;
        // As a real timer, it never fires early.
        const due = clock.now() + delayMs;
        const fire = () => {
          if (isCancelled) return;
          if (clock.now() < due) timer = wait(due - clock.now());
          else task();
        };
        const wait = (leftMs: number) => time.after(leftMs / rate + 0.001, () => this.#run(fire));
        let timer = wait(delayMs);
        return { cancel: () => ((isCancelled = true), timer.cancel()) };
      },
      soon: (task) => time.soon(() => this.#run(task)),
      nextTurn: (task) => time.nextTurn(() => this.#run(task)),
    };
    const write = (line: string) => void this.logs.push(line);
    const log = new Log({ log: write, warn: write, error: write }, clock);
    this.runtime = { clock, log, random: dice.random };
    this.network = {
      attach: async (settings) => {
        const host = await network.attach(settings);
        return {
          ...host,
          listen: (address, accept) =>
            host.listen(address, (connection) => this.#hear(() => accept(connection))),
          dial: (address, listener) => {
            const connection = host.dial(
              address,
              this.#hear(() => listener),
            );
            return {
              send: (frame) => {
                this.bytesSent += frame.length;
                connection.send(frame);
              },
              close: () => connection.close(),
            };
          },
        };
      },
    };
  }

  /** Blocks its event loop. Its connections stay up, as libzmq's thread keeps them. */
  stall(durationMs: number) {
    if (this.#stalled) return;
    const tasks = (this.#stalled = []);
    this.#time.after(durationMs, () => {
      this.#stalled = undefined;
      for (const task of tasks) this.#run(task);
    });
  }

  /** As a virtual machine that is paused: its monotonic clock stands still too. */
  pause(durationMs: number) {
    if (this.#stalled) return;
    this.#time.after(durationMs, () => (this.#pausedMs += durationMs));
    this.stall(durationMs);
  }

  #run(task: () => void) {
    if (this.#stalled) this.#stalled.push(task);
    else if (!this.isDead) task();
  }

  #hear(open: () => ConnectionListener): ConnectionListener {
    let listener: ConnectionListener | undefined;
    return {
      frame: (frame) => {
        this.bytesHeard += frame.length;
        this.#run(() => (listener ??= open()).frame(frame));
      },
      closed: (reason) => this.#run(() => (listener ??= open()).closed(reason)),
    };
  }
}
