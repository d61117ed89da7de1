import type { Batch } from '../message/batch.js';
import type { Payload } from '../message/payload.js';

/** Where a batcher gets its batches, and where they go. `type` is the typed route of their values, if any. */
export interface BatchOutlet {
  start(type: string | undefined): Batch;
  send(payload: Payload, type: string | undefined): void;
}

/** Gathers the values of a stream that can share a reply. Its methods throw what its outlet or a batch throws. */
export class Batcher {
  #open: { readonly values: Batch; readonly type: string | undefined } | undefined;

  constructor(private readonly outlet: BatchOutlet) {}

  get isGathering(): boolean {
    return this.#open !== undefined;
  }

  add(value: unknown, type: string | undefined): void {
    if (this.#open?.type !== type) this.flush();
    const open = this.#open ?? { type, values: this.outlet.start(type) };
    // A `toJSON` may make the Observable emit or end, which must not touch a value that is half written.
    this.#open = undefined;
    try {
      open.values.add(value);
    } finally {
      this.flush();
      this.#open = open;
    }
    if (open.values.isFull) this.flush();
  }

  flush(): void {
    if (!this.#open) return;
    const { values, type } = this.#open;
    this.#open = undefined;
    const payload = values.end();
    if (values.length > 0) this.outlet.send(payload, type);
  }
}
