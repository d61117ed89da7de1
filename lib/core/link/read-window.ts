/** A window is this many times what its sender delivered in about the last second. */
const HEADROOM = 4;
/** Each tick multiplies the measure of a sender's recent bytes by this, so that old traffic fades. */
const DECAY = 0.9;

/**
 * Shares out a node's room for messages that are on their way to it. Those still arrive after the
 * inbox has filled, so every link has a small window, and the busy ones share a quarter of the
 * inbox's free room beyond that.
 */
export class WindowBudget {
  /** The window that every link starts with, and never falls below. */
  readonly leastBytes: number;
  /** No window is ever wider than this. */
  readonly mostBytes: number;
  /** The windows that are above the least, and by how much in all. */
  readonly widened = new Set<ReadWindow>();
  grantedBytes = 0;

  constructor(
    private readonly maxInboxBytes: number,
    private readonly inboxBytes: () => number,
  ) {
    this.leastBytes = Math.max(64 * 1024, Math.floor(maxInboxBytes / 512));
    this.mostBytes = this.leastBytes + maxInboxBytes / 4;
  }

  get totalBytes(): number {
    return Math.max(0, this.maxInboxBytes - this.inboxBytes()) / 4;
  }
}

/** Tells the sender its new window, and calls `onHeard` once it has read that or the link has closed. */
type Announce = (windowBytes: number, onHeard: () => void) => void;

/**
 * How many bytes of messages one sender may have written that this node has not acknowledged. It
 * follows the sender's rate, since a fixed window would allow only so much for each round trip, or
 * for each turn of a busy sender's event loop.
 */
export class ReadWindow {
  /** `review` is due when the link has received this many bytes of messages in all. */
  reviewAt = 0;
  #extraBytes = 0;
  #countedBytes = 0;
  #recentBytes = 0;

  constructor(
    private readonly budget: WindowBudget,
    private readonly announce: Announce,
  ) {}

  /** Widens the window if the sender has come near it. Takes all that the link has received. */
  review(receivedBytes: number): void {
    const { budget } = this;
    const windowBytes = budget.leastBytes + this.#extraBytes;
    this.#recentBytes += receivedBytes - this.#countedBytes;
    this.#countedBytes = receivedBytes;
    this.reviewAt = receivedBytes + budget.leastBytes / 8;
    if (this.#recentBytes * HEADROOM < 2 * windowBytes) return;
    const freeBytes = budget.totalBytes - budget.grantedBytes;
    const extraBytes = Math.min(this.#deservedBytes, this.#extraBytes + freeBytes);
    if (extraBytes - this.#extraBytes > windowBytes / 4) this.#resize(extraBytes);
  }

  /** Narrows the window when its sender has slowed down, or others need their share. */
  tick(): void {
    this.#recentBytes *= DECAY;
    if (this.#extraBytes === 0) return;
    const isOverShare = this.#extraBytes > 1.25 * this.#fairBytes;
    const isUnused = this.#recentBytes * HEADROOM < this.#extraBytes / 4;
    if (isOverShare || isUnused) this.#resize(this.#deservedBytes);
  }

  close(): void {
    this.budget.widened.delete(this);
    this.budget.grantedBytes -= this.#extraBytes;
    this.#extraBytes = 0;
  }

  /** One share is kept free, so that a sender that becomes busy finds room at once. */
  get #fairBytes(): number {
    const { totalBytes, widened } = this.budget;
    return totalBytes / (widened.size + (widened.has(this) ? 1 : 2));
  }

  get #deservedBytes(): number {
    const wantedBytes = this.#recentBytes * HEADROOM - this.budget.leastBytes;
    return Math.max(0, Math.min(wantedBytes, this.#fairBytes));
  }

  #resize(wantedBytes: number): void {
    const { budget } = this;
    const extraBytes = Math.floor(wantedBytes);
    const change = extraBytes - this.#extraBytes;
    this.#extraBytes = extraBytes;
    if (extraBytes > 0) budget.widened.add(this);
    else budget.widened.delete(this);
    // The sender may use its old window until it has heard, so only then is the room free again.
    budget.grantedBytes += Math.max(0, change);
    this.announce(
      budget.leastBytes + extraBytes,
      () => (budget.grantedBytes += Math.min(0, change)),
    );
  }
}
