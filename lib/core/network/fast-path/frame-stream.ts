import { Queue } from '../../runtime/queue.js';

/** The length of the frame that follows, and how many frames its sender has read (32 bits each). */
const HEADER_BYTES = 8;
/** Up to this size a frame is copied behind its header, which is cheaper than writing the two apart. */
const COPY_BYTES = 4 * 1024;
/** More than the largest frame that a link makes. */
const MAX_FRAME_BYTES = 512 * 1024 * 1024;
const NO_FRAME = Buffer.alloc(0);

/** What a frame stream needs of a `net.Socket`. */
export interface ByteStream {
  readonly writableLength?: number;
  write(bytes: Buffer): unknown;
  resume?(): unknown;
  cork(): void;
  uncork(): void;
  destroy(): unknown;
  on(event: 'data', listener: (chunk: Buffer) => void): unknown;
  on(event: 'close', listener: () => void): unknown;
}

/**
 * Frames on a direct socket. It keeps each frame that it has sent until the other end has read it,
 * so that the socket can be given up at any moment and nothing is lost. Counts wrap around at 2^32.
 */
export class FrameStream {
  readonly unread = new Queue<Buffer>();
  /** How many frames the other end is known to have read, and how many this one has. */
  acknowledged = 0;
  read = 0;
  /** Grows whenever bytes arrive. */
  chunks = 0;

  readonly #socket: ByteStream;
  #receive: ((frame: Buffer) => void) | undefined;
  /** What has arrived before `startReading`. */
  #early: Buffer[] | undefined = [];
  #reportedRead = 0;
  #chunksAtTick = 0;
  #silentTicks = 0;
  /** The start of a frame that has not arrived whole, and how much it must grow to be looked at. */
  #partial: Buffer[] = [];
  #partialBytes = 0;
  #neededBytes = 0;

  constructor(socket: ByteStream) {
    this.#socket = socket;
    socket.on('data', (chunk) => (this.#early ? this.#early.push(chunk) : this.#take(chunk)));
    socket.resume?.();
  }

  /** What has been written and still waits for room in the kernel. */
  get queuedBytes(): number {
    return this.#socket.writableLength ?? 0;
  }

  /** Until this is called, what arrives waits. */
  startReading(receive: (frame: Buffer) => void): void {
    const early = this.#early ?? [];
    this.#receive = receive;
    this.#early = undefined;
    for (const chunk of early) this.#take(chunk);
  }

  send(frame: Buffer): void {
    this.unread.push(frame);
    this.#write(frame);
  }

  /**
   * Tells the other end that its bytes are arriving, if no frame has. Returns for how many ticks in a
   * row this end has waited for the same news in vain.
   */
  tick(): number {
    const hasHeard = this.chunks > this.#chunksAtTick;
    this.#chunksAtTick = this.chunks;
    if (hasHeard && (this.read !== this.#reportedRead || this.#partialBytes > 0)) {
      this.#write(NO_FRAME);
    }
    return (this.#silentTicks = hasHeard || this.unread.length === 0 ? 0 : this.#silentTicks + 1);
  }

  /** No frame is passed on after this, even from a chunk that has arrived. */
  destroy(): void {
    this.#receive = undefined;
    this.#socket.destroy();
  }

  #write(frame: Buffer): void {
    const socket = this.#socket;
    const isCopied = frame.length <= COPY_BYTES;
    const bytes = Buffer.allocUnsafe(HEADER_BYTES + (isCopied ? frame.length : 0));
    bytes.writeUInt32LE(frame.length, 0);
    bytes.writeUInt32LE((this.#reportedRead = this.read), 4);
    if (isCopied) {
      bytes.set(frame, HEADER_BYTES);
      socket.write(bytes);
    } else {
      socket.cork();
      socket.write(bytes);
      socket.write(frame);
      socket.uncork();
    }
  }

  #take(chunk: Buffer): void {
    this.chunks++;
    if (this.#partialBytes > 0) {
      this.#partial.push(chunk);
      this.#partialBytes += chunk.length;
      if (this.#partialBytes < this.#neededBytes) return;
      chunk = Buffer.concat(this.#partial, this.#partialBytes);
      this.#partial = [];
      this.#partialBytes = 0;
    }
    for (let at = 0; at < chunk.length && this.#receive;) {
      const left = chunk.length - at;
      const length = left < HEADER_BYTES ? 0 : chunk.readUInt32LE(at);
      if (length > MAX_FRAME_BYTES) return this.destroy();
      if (left < HEADER_BYTES + length) {
        this.#partial.push(chunk.subarray(at));
        this.#partialBytes = left;
        this.#neededBytes = HEADER_BYTES + length;
        return;
      }
      const newlyRead = (chunk.readUInt32LE(at + 4) - this.acknowledged) >>> 0;
      if (newlyRead > this.unread.length) return this.destroy();
      for (let count = newlyRead; count > 0; count--) this.unread.shift();
      this.acknowledged = (this.acknowledged + newlyRead) >>> 0;
      at += HEADER_BYTES + length;
      if (length === 0) continue;
      this.read = (this.read + 1) >>> 0;
      this.#receive(chunk.subarray(at - length, at));
    }
  }
}
