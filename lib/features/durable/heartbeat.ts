import type { Runtime } from '../../core/runtime/runtime.js';
import { Routine } from './routine.js';
import type { Store } from './store.js';

const BEAT_MS = 1_000;
/** A replica that has been silent for this long loses its subscriptions to the others. */
const SILENT_MS = 5_000;
/** After an outage of the database every replica looks silent, so each gets this long to speak. */
const AMNESTY_MS = 2_000;

/** Keeps this replica's subscriptions its own, and frees those of replicas that have died. */
export class Heartbeat {
  readonly #routine: Routine;
  #validUntil = -Infinity;
  #steadySince = Infinity;

  /** `onReturn` is called when `isValid` has become true. */
  constructor(
    private readonly runtime: Runtime,
    private readonly store: Store,
    private readonly onReturn: () => void,
  ) {
    this.#routine = new Routine(runtime, () => this.#beat());
  }

  /** Whether it is certain that no other replica has taken this one for dead. */
  get isValid(): boolean {
    return this.runtime.clock.now() < this.#validUntil;
  }

  start(): void {
    this.#routine.wake();
  }

  /** Hands this replica's subscriptions to the others at once. */
  async stop(): Promise<void> {
    await this.#routine.stop();
    // If this fails, the others find out from the silence.
    if (this.#validUntil > -Infinity) await this.store.leave().catch(() => {});
    this.#validUntil = -Infinity;
  }

  halt(): void {
    void this.#routine.stop();
    this.#validUntil = -Infinity;
  }

  async #beat(): Promise<number> {
    const { clock } = this.runtime;
    const startedAt = clock.now();
    const lastBeatAt = this.#validUntil - SILENT_MS;
    if (startedAt - lastBeatAt > BEAT_MS + AMNESTY_MS) this.#steadySince = startedAt;
    await this.store.beat(startedAt - this.#steadySince >= AMNESTY_MS ? SILENT_MS : null);
    const wasValid = this.isValid;
    this.#validUntil = startedAt + SILENT_MS;
    if (!wasValid) this.onReturn();
    return this.isValid ? BEAT_MS : 0;
  }
}
