import type { Check } from '../runtime/checks.js';

/** The peer broke the protocol. Its link is closed, with this as the reason. */
export class ProtocolError extends Error {}

const FIRST_CAPACITY = 1024;
/** A frame up to this size is copied into Node's pool of small buffers. A larger one takes its buffer with it. */
const COPY_BYTES = 4 * 1024 - 1;
/** A large frame's buffer has at least this size, so that it fits most later frames too. */
const LARGE_CAPACITY = 16 * 1024;
const MAX_SPARES = 32;
const MAX_VARINT_BYTES = 8;

/** Builds one frame after another. Numbers are LEB128 varints; text and bytes follow their length. */
export class Writer {
  readonly #reserved: number;
  #small = Buffer.allocUnsafeSlow(FIRST_CAPACITY);
  #buffer = this.#small;
  /** Fresh memory costs more than filling it does. They are never shared, so no peer can get another's bytes. */
  #spares: Buffer<ArrayBuffer>[] = [];
  #length = 0;

  /** `reserved` bytes at the start of each frame are left for the caller to fill in. */
  constructor(reserved = 0) {
    this.#length = this.#reserved = reserved;
  }

  get length(): number {
    return this.#length;
  }

  number(value: number): this {
    this.expect(MAX_VARINT_BYTES);
    const buffer = this.#buffer;
    let at = this.#length;
    for (; value > 0x7fffffff; value = Math.floor(value / 128))
      buffer[at++] = (value & 0x7f) | 0x80;
    for (; value > 0x7f; value >>>= 7) buffer[at++] = (value & 0x7f) | 0x80;
    buffer[at++] = value;
    this.#length = at;
    return this;
  }

  text(value: string, size = Buffer.byteLength(value), encoding?: BufferEncoding): this {
    this.expect(MAX_VARINT_BYTES + size);
    this.number(size);
    this.#length += this.#buffer.write(value, this.#length, encoding);
    return this;
  }

  bytes(value: Uint8Array): this {
    this.expect(MAX_VARINT_BYTES + value.length);
    this.number(value.length);
    this.#buffer.set(value, this.#length);
    this.#length += value.length;
    return this;
  }

  /** The frame so far, which is not written to again unless it is recycled: ZeroMQ sends it without copying. */
  take(): Buffer {
    const [buffer, length] = [this.#buffer, this.#length];
    this.#length = this.#reserved;
    this.#buffer = this.#small;
    if (buffer !== this.#small) return buffer.subarray(0, length);
    const frame = Buffer.allocUnsafe(length);
    buffer.copy(frame, 0, 0, length);
    return frame;
  }

  /** Takes back a frame that its peer has read. */
  recycle({ length, buffer }: Buffer): void {
    if (length > COPY_BYTES && this.#spares.length < MAX_SPARES)
      this.#spares.push(Buffer.from(buffer as ArrayBuffer));
  }

  /** Lets go of the memory that it has kept for later frames. */
  trim(): void {
    this.#spares.length = 0;
  }

  /** Makes room for this many more bytes. */
  expect(bytes: number): void {
    if (this.#length + bytes > this.#buffer.length) this.#grow(this.#length + bytes);
  }

  #grow(needed: number): void {
    const old = this.#buffer;
    if (needed <= COPY_BYTES) this.#buffer = this.#small = Buffer.allocUnsafeSlow(COPY_BYTES);
    else {
      // One that is far too large would hold memory that nothing accounts for.
      const most = 4 * Math.max(needed, LARGE_CAPACITY);
      const index = this.#spares.findLastIndex(({ length }) => length >= needed && length <= most);
      const size = Math.max(LARGE_CAPACITY, Math.ceil(1.125 * needed), 2 * old.length);
      this.#buffer = index < 0 ? Buffer.allocUnsafeSlow(size) : this.#spares.splice(index, 1)[0]!;
      if (old !== this.#small) this.recycle(old);
    }
    // A spare keeps its first bytes. A connection may yet repeat it as a frame that its peer knows to skip.
    old.copy(this.#buffer, this.#reserved, this.#reserved, this.#length);
  }
}

/** Reads what a `Writer` wrote. It allocates only for bytes that are really there. */
export class Reader {
  readonly #frame: Buffer;
  #at: number;

  constructor(frame: Buffer, start = 0) {
    this.#frame = frame;
    this.#at = start;
  }

  get isAtEnd(): boolean {
    return this.#at >= this.#frame.length;
  }

  /** Most numbers are one byte. Reading those apart keeps them small integers for V8. */
  number(): number {
    return this.#frame[this.#at]! < 0x80 ? this.#frame[this.#at++]! : this.#longNumber();
  }

  #longNumber(): number {
    let value = 0;
    for (let scale = 1; scale <= 2 ** 49; scale *= 128) {
      const byte = this.#frame[this.#at++];
      if (byte === undefined) throw new ProtocolError('a frame ends inside a record');
      value += (byte & 0x7f) * scale;
      if (byte < 0x80 && value <= Number.MAX_SAFE_INTEGER) return value;
    }
    throw new ProtocolError('a number is too large');
  }

  /** Reads a length, which `textOf` or `viewOf` then takes. */
  size(maxBytes: number): number {
    const size = this.number();
    if (size > maxBytes) throw new ProtocolError(`${size} bytes came where ${maxBytes} may`);
    if (size > this.#frame.length - this.#at)
      throw new ProtocolError('a frame ends inside a record');
    return size;
  }

  text(maxBytes: number): string {
    return this.textOf(this.size(maxBytes));
  }

  textOf(size: number, encoding?: BufferEncoding): string {
    return this.#frame.toString(encoding, this.#at, (this.#at += size));
  }

  /** A view of the frame: it keeps the whole frame in memory. */
  viewOf(size: number): Buffer {
    return this.#frame.subarray(this.#at, (this.#at += size));
  }
}

/** Parses JSON from a peer, and checks it before anything relies on its shape. */
export function parseChecked<T>(json: string, what: string, check: Check<T>): T {
  let value: unknown;
  try {
    value = JSON.parse(json);
  } catch {
    throw new ProtocolError(`${what} is not JSON`);
  }
  try {
    return check(value, what);
  } catch {
    throw new ProtocolError(`${what} is malformed`);
  }
}
