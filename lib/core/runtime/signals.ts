/**
 * Watches abort signals with one listener for each, however many calls share it. Node warns about
 * a leak at the eleventh listener, and takes time by their number to add one.
 */
export class Signals {
  readonly #watched = new Map<AbortSignal, Set<() => void>>();

  /** Returns a function that stops watching. */
  watch(signal: AbortSignal, onAbort: () => void): () => void {
    let tasks = this.#watched.get(signal);
    if (!tasks) {
      this.#watched.set(signal, (tasks = new Set()));
      signal.addEventListener('abort', this.#abort);
    }
    tasks.add(onAbort);
    return () => {
      if (!tasks.delete(onAbort) || tasks.size > 0) return;
      this.#watched.delete(signal);
      signal.removeEventListener('abort', this.#abort);
    };
  }

  readonly #abort = ({ target }: Event): void => {
    for (const task of this.#watched.get(target as AbortSignal) ?? []) task();
  };
}
