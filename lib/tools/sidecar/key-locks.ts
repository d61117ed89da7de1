/**
 * Keeps the app to one request for each key. A node does that for its own messages, but an app that was down
 * for a moment may still be at work for the node before.
 */
export class KeyLocks {
  readonly #waiting = new Map<string, (() => void)[]>();

  /** Takes the key if it is free. If it is not, `onFree` is called when it is worth trying again. */
  take(key: string, onFree: () => void): boolean {
    const waiting = this.#waiting.get(key);
    if (waiting) waiting.push(onFree);
    else this.#waiting.set(key, []);
    return !waiting;
  }

  release(key: string): void {
    const waiting = this.#waiting.get(key) ?? [];
    this.#waiting.delete(key);
    for (const onFree of waiting) onFree();
  }
}
