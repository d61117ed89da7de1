import type { JobControl } from '../../core/actors/handler.js';
import type { Delivery } from '../../core/link/link-receiver.js';
import type { Origin } from '../../core/message/envelope.js';
import type { KinoError } from '../../core/message/kino-error.js';

/** The work on one delivery of a durable message. */
export class Run {
  jobs = 0;
  error: KinoError | undefined;
  /** The jobs of later deliveries, which only wait for this outcome. */
  followers: JobControl[] | undefined;
  readonly origin: Origin;
  readonly #attempt: number;
  readonly #round: number | undefined;
  readonly #route: string;

  constructor({ envelope, origin, attempt, channel }: Delivery) {
    this.origin = origin;
    this.#attempt = attempt;
    this.#round = envelope.replyTo!.callback.round;
    this.#route = channel.name;
  }

  /** A later attempt or round is meant to run again, and each route of this node has a run of its own. */
  isOf({ envelope, origin, attempt, channel }: Delivery): boolean {
    return (
      origin.serial === this.origin.serial &&
      origin.id === this.origin.id &&
      attempt === this.#attempt &&
      envelope.replyTo!.callback.round === this.#round &&
      channel.name === this.#route
    );
  }
}

/** A set of runs, in which a delivery finds its own. Making a name for it to look up would cost several times as much. */
export class Runs {
  size = 0;
  readonly #byOrigin = new Map<number | string, readonly Run[]>();

  find(delivery: Delivery): Run | undefined {
    return this.#byOrigin.get(keyOf(delivery.origin))?.find((run) => run.isOf(delivery));
  }

  add(run: Run): Run {
    const key = keyOf(run.origin);
    this.#byOrigin.set(key, this.#byOrigin.get(key)?.concat(run) ?? [run]);
    this.size++;
    return run;
  }

  /** The run must be in the set. */
  delete(run: Run): void {
    const key = keyOf(run.origin);
    const runs = this.#byOrigin.get(key)!;
    if (runs.length === 1) this.#byOrigin.delete(key);
    else this.#byOrigin.set(key, runs.toSpliced(runs.indexOf(run), 1));
    this.size--;
  }
}

/** Few messages share this. One that was emitted with an `id` has the serial 0, and an origin of its own. */
function keyOf({ id, serial }: Origin): number | string {
  return serial || id;
}
