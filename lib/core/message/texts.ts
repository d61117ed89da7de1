/*
 * A packed payload keeps its strings apart from its structure, joined into a few texts. A call into Node
 * costs as much as copying a thousand characters, so that saves a call for each string. And nothing in a text
 * is escaped or converted: it travels in Latin-1 if it can, and otherwise in UTF-16, as V8 holds it.
 */

/**
 * A text is one string, or several with at most this many characters in all. A string that is read is a slice
 * of its text, so this is also the most that it keeps alive.
 */
export const BUNDLE_LENGTH = 2_048;

/** Bytes are cut into pieces of this size, which V8 allocates and collects as cheaply as any small object. */
const PIECE_BYTES = 64 * 1024;

/** V8 knows whether a string has one byte for each character, and then answers this at once. */
// oxlint-disable-next-line no-control-regex
const BEYOND_LATIN_1 = /[^\0-\xff]/;

/** How many bytes each character of a text takes. */
export function widthOf(text: string): 1 | 2 {
  return BEYOND_LATIN_1.test(text) ? 2 : 1;
}

/** Joins the strings of one payload. */
export class TextWriter {
  readonly #texts: string[] = [];
  /** It starts with a character that is cut off again. That copies even a lone string, which may be a slice of a huge one. */
  #bundle = ' ';
  #room = BUNDLE_LENGTH;

  /** How many characters it has. */
  get length(): number {
    return this.#texts.reduce((sum, text) => sum + text.length, BUNDLE_LENGTH - this.#room);
  }

  add(text: string): void {
    if (text.length > this.#room) this.#endBundle();
    this.#room -= text.length;
    this.#bundle += text;
  }

  /** A character for each byte. Many bytes are texts of their own, which saves copying them again. */
  addBytes(bytes: Buffer): void {
    if (bytes.length <= BUNDLE_LENGTH) return this.add(bytes.toString('latin1'));
    this.#endBundle();
    for (let at = 0; at < bytes.length; at += PIECE_BYTES)
      this.#texts.push(bytes.toString('latin1', at, at + PIECE_BYTES));
  }

  /**
   * Returns all texts, as a copy. If arrays from one line of code outlive a few collections, as those of calls in
   * flight do, V8 takes to making them in its old space, where they keep their contents alive long after the call.
   */
  end(): readonly string[] {
    this.#endBundle();
    return this.#texts.slice();
  }

  /** Returns the way to forget all that is added from now on. */
  mark(): () => void {
    const [count, bundle, room] = [this.#texts.length, this.#bundle, this.#room];
    return () => void ([this.#texts.length, this.#bundle, this.#room] = [count, bundle, room]);
  }

  #endBundle(): void {
    if (this.#room < BUNDLE_LENGTH) this.#texts.push(this.#bundle.slice(1));
    this.#bundle = ' ';
    this.#room = BUNDLE_LENGTH;
  }
}

/** Takes the strings of one payload out of its texts. */
export class TextReader {
  readonly #texts: readonly string[];
  #next = 0;
  #text = '';
  #at = 0;

  constructor(texts: readonly string[]) {
    this.#texts = texts;
  }

  get isAtEnd(): boolean {
    return this.#at === this.#text.length && this.#next === this.#texts.length;
  }

  /** The next string, or nothing if the texts do not have one of that length. */
  take(length: number): string | undefined {
    if (this.#at + length > this.#text.length && !this.#advance(length)) return undefined;
    return this.#text.slice(this.#at, (this.#at += length));
  }

  /** The next bytes, with their memory to themselves; or nothing, if the texts do not have that many. */
  takeBytes(size: number): Buffer | undefined {
    const pieces: string[] = [];
    for (let left = size; left > 0; left -= PIECE_BYTES) {
      const piece = this.take(Math.min(left, PIECE_BYTES));
      if (piece === undefined) return undefined;
      pieces.push(piece);
    }
    const bytes = Buffer.allocUnsafeSlow(size);
    pieces.forEach((piece, index) => bytes.write(piece, index * PIECE_BYTES, 'latin1'));
    return bytes;
  }

  #advance(length: number): boolean {
    const text = this.#texts[this.#next++];
    if (text === undefined || this.#at < this.#text.length) return false;
    this.#text = text;
    this.#at = 0;
    return length === text.length || (length < text.length && text.length <= BUNDLE_LENGTH);
  }
}
