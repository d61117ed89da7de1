/** A message that has been answered 401 this often no longer counts against the token. */
const MAX_REFUSALS = 3;
const MAX_REMEMBERED = 1_024;

/**
 * Tells an app that refuses the sidecar's token from a handler that answers one message with 401, as when it
 * passes on another server's answer. Such a message must not take every replica down in turn.
 */
export class TokenVerdicts {
  #hasJustWorked = false;
  readonly #refusals = new Map<string, number>();

  accepted(): void {
    this.#hasJustWorked = true;
  }

  /** The app that comes back may have another token. */
  appWentDown(): void {
    this.#hasJustWorked = false;
  }

  /** Records a 401, and says whether the token is to blame. */
  blamesToken(messageId: string): boolean {
    if (this.#refusals.size >= MAX_REMEMBERED) this.#refusals.clear();
    const earlier = this.#refusals.get(messageId) ?? 0;
    if (earlier >= MAX_REFUSALS) return false;
    const isMessageToBlame = this.#hasJustWorked;
    this.#hasJustWorked = false;
    this.#refusals.set(messageId, isMessageToBlame ? MAX_REFUSALS : earlier + 1);
    return !isMessageToBlame;
  }
}
