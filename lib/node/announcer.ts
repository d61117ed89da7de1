import type { Registration } from '../core/rendezvous/registration.js';
import type { Clock, Timer } from '../core/runtime/clock.js';

/** Every change sends the node's whole registration to every node, so a large one is sent less often. */
const BYTES_PER_MS = 1_000;

/** Gathers the changes of a node's handlers into as few announcements as it can. */
export class Announcer {
  #isDue = false;
  #quietUntil = -Infinity;
  #timer: Timer | undefined;

  /** `announce` sends the node's registration as it is now, and returns it. */
  constructor(
    private readonly clock: Clock,
    private readonly announce: () => Registration,
  ) {}

  soon(): void {
    if (this.#isDue) return;
    this.#isDue = true;
    const waitMs = this.#quietUntil - this.clock.now();
    if (waitMs >= 1) this.#timer = this.clock.after(waitMs, () => this.now());
    else this.clock.soon(() => this.#isDue && this.now());
  }

  now(): void {
    this.cancel();
    this.#quietUntil = this.clock.now() + this.announce().bytes / BYTES_PER_MS;
  }

  cancel(): void {
    this.#isDue = false;
    this.#timer?.cancel();
  }
}
