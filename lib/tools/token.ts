import { hash, timingSafeEqual } from 'node:crypto';

const MIN_LENGTH = 16;

/** A bearer token, which HTTP clients must show. */
export class Token {
  readonly #digest: Buffer;

  /** Throws if the text is too weak, or unfit for a header. `name` is for that error. */
  constructor(
    readonly text: string,
    name: string,
  ) {
    if (text.length < MIN_LENGTH || /[^!-~]/.test(text))
      throw new Error(
        `${name} must be at least ${MIN_LENGTH} characters of ASCII, without spaces.`,
      );
    this.#digest = digestOf(text);
  }

  /** Takes the value of an `Authorization` header. */
  admits(authorization: string | undefined): boolean {
    const [, token = ''] = /^Bearer (.+)$/i.exec(authorization ?? '') ?? [];
    // Digests have one length, so the time taken does not reveal even that of the token.
    return timingSafeEqual(digestOf(token), this.#digest);
  }
}

function digestOf(token: string): Buffer {
  return hash('sha256', token, 'buffer');
}
