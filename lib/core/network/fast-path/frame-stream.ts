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
  /** A chunk may be written over once its listener has returned. */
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
  /** It holds the start of a frame that has not arrived whole, and is kept for the next such while they come. */
  #partial = NO_FRAME;
  #partialBytes = 0;

  constructor(socket: ByteStream) {
    this.#socket = socket;
    socket.on('data', (chunk) =>
      this.#early ? this.#early.push(Buffer.from(chunk)) : this.#take(chunk),
    );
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
    if (this.#partialBytes === 0) this.#partial = NO_FRAME;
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
    for (let at = 0; at < chunk.length && this.#receive;) {
      const left = chunk.length - at;
      const size = this.#partialBytes > 0 || left < HEADER_BYTES ? Infinity : sizeAt(chunk, at);
      if (size <= left) this.#pass(chunk, at, (at += size));
      else at = this.#gather(chunk, at);
    }
  }

  /** Adds to the partial frame, up to the end of its header or of itself. Returns how far it has read the chunk. */
  #gather(chunk: Buffer, at: number): number {
    const held = this.#partialBytes;
    const size = held < HEADER_BYTES ? HEADER_BYTES : sizeAt(this.#partial, 0);
    const count = Math.min(size - held, chunk.length - at);
    if (held + count > this.#partial.length) {
      // It grows with what has really arrived, and not by what a header claims.
      const larger = Buffer.allocUnsafeSlow(Math.ceil(Math.min(1.125 * size, 8 * (held + count))));
      this.#partial.copy(larger, 0, 0, held);
      this.#partial = larger;
    }
    this.#partialBytes += chunk.copy(this.#partial, held, at, at + count);
    const whole = this.#partialBytes < HEADER_BYTES ? HEADER_BYTES : sizeAt(this.#partial, 0);
    if (whole > HEADER_BYTES + MAX_FRAME_BYTES) this.destroy();
    else if (this.#partialBytes === whole) {
      this.#partialBytes = 0;
      this.#pass(this.#partial, 0, whole);
    }
    return at + count;
  }

  /** Takes a header and its frame. */
  #pass(bytes: Buffer, start: number, end: number): void {
    const newlyRead = (bytes.readUInt32LE(start + 4) - this.acknowledged) >>> 0;
    if (newlyRead > this.unread.length) return this.destroy();
    for (let count = newlyRead; count > 0; count--) this.unread.shift();
    this.acknowledged = (this.acknowledged + newlyRead) >>> 0;
    if (end - start === HEADER_BYTES) return;
    this.read = (this.read + 1) >>> 0;
    this.#receive!(bytes.subarray(start + HEADER_BYTES, end));
  }
}

/** The size of the header at `at`, with its frame. */
function sizeAt(bytes: Buffer, at: number): number {
  return HEADER_BYTES + bytes.readUInt32LE(at);
}
