import { parsePolicy } from '../access/policy-text.js';
import type { Clock, Timer } from '../runtime/clock.js';
import { describeError } from '../runtime/log.js';
import { readText } from '../runtime/text-input.js';
import type { PolicyReader, PolicySource } from './policy-keeper.js';

/** The file is read, and not watched: Kubernetes replaces a symlink above it, which no watcher sees. */
const POLL_MS = 400;

/** The access file, as it changes. */
export class PolicyFile implements PolicySource {
  #timer: Timer | undefined;
  #isClosed = false;
  /** What was last passed on, and what was last read: the text, or why there was none. */
  #passed = '';
  #read = '';

  constructor(
    private readonly path: string,
    private readonly clock: Clock,
  ) {}

  async start(reader: PolicyReader): Promise<void> {
    const text = (this.#passed = await this.#text());
    reader.take(parsePolicy({ name: this.path, text }));
    this.#pollLater(reader);
  }

  close(): void {
    this.#isClosed = true;
    this.#timer?.cancel();
  }

  #text(): Promise<string> {
    return readText(this.path, `the access file ${this.path}`);
  }

  #pollLater(reader: PolicyReader): void {
    if (!this.#isClosed) this.#timer = this.clock.after(POLL_MS, () => void this.#poll(reader));
  }

  async #poll(reader: PolicyReader): Promise<void> {
    const result = await this.#text().catch((error: Error) => error);
    const [before, now] = [this.#read, (this.#read = String(result))];
    if (now !== this.#passed && !this.#isClosed) {
      try {
        if (result instanceof Error) throw result;
        reader.take(parsePolicy({ name: this.path, text: result }));
        this.#passed = now;
      } catch (error) {
        // The file may have been read while it was written, so a problem counts once it has stayed.
        if (now === before) {
          this.#passed = now;
          reader.refused(describeError(error));
        }
      }
    }
    this.#pollLater(reader);
  }
}
