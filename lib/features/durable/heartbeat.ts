import type { Timer } from '../../core/runtime/clock.js';
import type { Runtime } from '../../core/runtime/runtime.js';
import { Routine } from './routine.js';
import type { Store } from './store.js';

const BEAT_MS = 1_000;
/** A replica that has been silent for this long loses its claims to the others. */
const SILENT_MS = 5_000;
/** After an outage of the database every replica looks silent, so each gets this long to speak. */
const AMNESTY_MS = 2_000;

/** Keeps this replica's claims on copies valid, and frees those of replicas that have died. */
export class Heartbeat {
  readonly #routine: Routine;
  #validUntil = -Infinity;
  #steadySince = Infinity;
  #expiry: Timer | undefined;

  /** `onChange` is called when `isValid` has changed. */
  constructor(
    private readonly runtime: Runtime,
    private readonly store: Store,
    private readonly onChange: () => void,
  ) {
    this.#routine = new Routine(runtime, () => this.#beat());
  }

  /** Whether it is certain that no other replica has taken this one's claims. */
  get isValid(): boolean {
    return this.runtime.clock.now() < this.#validUntil;
  }

  start(): void {
    this.#routine.wake();
  }

  /** Hands what is still claimed to the other replicas at once. */
  async stop(): Promise<void> {
    await this.#routine.stop();
    this.#expiry?.cancel();
    // If this fails, the others find out from the silence.
    if (this.isValid) await this.store.retireSelf().catch(() => {});
    this.#validUntil = -Infinity;
  }

  #lapse(): void {
    this.runtime.log.warn(
      `The database has not answered for ${SILENT_MS} ms, or its pool is busy. Durable messages in flight are cancelled, and will be sent again.`,
    );
    this.onChange();
  }

  async #beat(): Promise<number> {
    const { clock } = this.runtime;
    const startedAt = clock.now();
    await this.store.beat();
    const wasValid = this.isValid;
    const lastBeatAt = this.#validUntil - SILENT_MS;
    if (clock.now() - lastBeatAt > BEAT_MS + AMNESTY_MS) this.#steadySince = clock.now();
    this.#validUntil = startedAt + SILENT_MS;
    this.#expiry?.cancel();
    // A timer may fire a moment early.
    this.#expiry = clock.after(this.#validUntil - clock.now() + 2, () => this.#lapse());
    if (!wasValid) this.onChange();
    if (clock.now() - this.#steadySince >= AMNESTY_MS) await this.store.retireSilent(SILENT_MS);
    return BEAT_MS;
  }
}
