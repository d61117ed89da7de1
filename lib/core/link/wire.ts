import type { Clock } from '../runtime/clock.js';
import { Queue } from '../runtime/queue.js';
import { ProtocolError, Reader, Writer } from './bytes.js';
import { RecordType } from './records.js';

const FRAME_MARK = 1;
/** The mark, the frames newly acknowledged (32 bits), and the sender's clock (a double). */
const HEADER_BYTES = 13;

/**
 * A frame leaves when it has half of the messages in flight, so that the peer works on it while the
 * next is filled. Fewer than the least are not worth a system call. A flow's messages are in flight
 * over several links, so one link sees too few of them to judge by.
 */
const FRAME_PAYLOADS = { least: 4, leastOfFlows: 32, most: 256 };
const FRAME_BYTES = 32 * 1024;
/** An acknowledgement waits for a frame that is going anyway, unless it is for this much. */
const ACK_BYTES = 16 * 1024;
/** How fast two clocks may drift apart, as a fraction of elapsed time. */
const DRIFT = 0.001;
/** A frame that seems to have taken longer than this may show that the peer's clock has paused. */
const LATE_MS = 20;

/** How often a sender that is held up asks its socket for news. */
const NUDGE_MS = 10;

/** What a frame carried, remembered until the peer acknowledges it. */
class SentFrame {
  bytes: Buffer | undefined;
  sentAt = 0;
  messages = 0;
  messageBytes = 0;
  replyBytes = 0;
  listeners: ((isRead: boolean) => void)[] | undefined;
}

/** Packs records into frames, and knows how many of them the peer's JavaScript has read. */
export class Wire {
  /** Messages that the peer has read. */
  messagesRead = 0;
  unreadMessageBytes = 0;
  unreadReplyBytes = 0;
  /** Add this to a time on the peer's clock to get the time here, or a little later. */
  clockOffset = Infinity;
  /** When the latest frame was read, and how long it seems to have waited for that. */
  heardAt = 0;
  lateMs = 0;
  /** When the frame that is being filled was begun, in whole milliseconds. It saves each record a look at the clock. */
  writingAt = 0;

  readonly #clock: Clock;
  readonly #send: (frame: Buffer) => void;
  readonly #out = new Writer(HEADER_BYTES);
  readonly #unread = new Queue<SentFrame>();
  /** Acknowledged frames whose listeners have yet to hear of that. */
  readonly #read = new Queue<SentFrame>();
  #frame = new SentFrame();
  #isPingDue = false;
  #messagesWritten = 0;
  #payloads = 0;
  /** The most messages in flight of late. */
  #peak = 0;
  #messagesInFrame = 0;
  #framesOwed = 0;
  #bytesOwed = 0;
  #sentAt: number;
  #isFlushDue = false;

  constructor(clock: Clock, send: (frame: Buffer) => void) {
    this.#clock = clock;
    this.#send = send;
    this.#sentAt = clock.now();
  }

  /** Whether the peer has yet to read a frame that was sent. */
  get isAwaitingAck(): boolean {
    return this.#unread.length > 0;
  }

  /** Whether a message or a reply has been written that the peer has not read. */
  get owesDelivery(): boolean {
    return this.#messagesWritten > this.messagesRead || this.unreadReplyBytes > 0;
  }

  /** Starts a record. It leaves with all else that this turn of the event loop writes. */
  record(type: RecordType): Writer {
    if (this.#out.length === HEADER_BYTES) this.writingAt = Math.floor(this.#clock.now());
    this.#flushSoon();
    return this.#out.number(type);
  }

  wroteMessage(bytes: number, inFlight: number, isOfFlow: boolean): void {
    this.#messagesWritten++;
    this.#frame.messages++;
    this.#frame.messageBytes += bytes;
    this.unreadMessageBytes += bytes;
    this.#noteInFlight(inFlight);
    this.#wrotePayload(isOfFlow ? FRAME_PAYLOADS.leastOfFlows : FRAME_PAYLOADS.least);
  }

  /** The peer's frames have half of its messages in flight each, and so are answered one by one. */
  readMessage(): void {
    this.#noteInFlight(2 * ++this.#messagesInFrame);
  }

  wroteReply(bytes: number, isLast: boolean): void {
    this.#frame.replyBytes += bytes;
    this.unreadReplyBytes += bytes;
    // The last step of a flow answers on a link that brought it no message, and so has no frames to keep pace with.
    this.#wrotePayload(isLast && this.#peak > 0 ? FRAME_PAYLOADS.least : Infinity);
  }

  /** For a record with a payload that is neither a message nor a reply. */
  wroteData(): void {
    this.#wrotePayload(Infinity);
  }

  /**
   * Calls `listener` when the peer has read the record that was written last, or when the link has
   * closed without that. The peer is asked to acknowledge at once.
   */
  whenRead(listener: (isRead: boolean) => void): void {
    (this.#frame.listeners ??= []).push(listener);
    this.#isPingDue = true;
  }

  /** Call this after a frame's records, since a Goodbye among them may take back a message. */
  notifyRead(): void {
    for (let sent; (sent = this.#read.shift());) sent.listeners!.forEach((each) => each(true));
  }

  closed(): void {
    this.notifyRead();
    this.#unread.push(this.#frame);
    for (let sent; (sent = this.#unread.shift());) sent.listeners?.forEach((each) => each(false));
  }

  /** Takes in a frame's header, and returns a reader of its records. */
  receive(frame: Buffer): Reader {
    if (frame.length < HEADER_BYTES || frame[0] !== FRAME_MARK) {
      throw new ProtocolError('a frame has no header');
    }
    let ackedAt = -Infinity;
    this.#messagesInFrame = 0;
    for (let acked = frame.readUInt32LE(1); acked > 0; acked--) {
      const sent = this.#unread.shift();
      if (!sent) throw new ProtocolError('a frame was acknowledged that was never sent');
      if (sent.listeners) this.#read.push(sent);
      this.#out.recycle(sent.bytes!);
      ackedAt = sent.sentAt;
      this.messagesRead += sent.messages;
      this.unreadMessageBytes -= sent.messageBytes;
      this.unreadReplyBytes -= sent.replyBytes;
    }
    this.lateMs = this.heardClock(frame.readDoubleLE(5), ackedAt);
    if (frame.length > HEADER_BYTES) {
      // A prompt acknowledgement will show whether the frame was slow, or the peer's clock is behind.
      this.#isPingDue ||= this.lateMs > LATE_MS;
      this.#framesOwed++;
      this.#bytesOwed += frame.length;
      if (this.#bytesOwed >= ACK_BYTES) this.#flushSoon();
    }
    return new Reader(frame, HEADER_BYTES);
  }

  /**
   * Learns from the time on a frame, and returns how long the frame seems to have taken. Deadlines go
   * by the offset, so that time spent in a socket, or behind a blocked event loop, counts against them.
   *
   * The frame left before now, which bounds the offset from above: the quickest frame shows it best.
   * It also left after `ackedAt`, when this side sent what it acknowledges. That bounds the offset
   * from below, and corrects it when the peer's clock has stood still, as in a paused virtual machine.
   */
  heardClock(peerNow: number, ackedAt = -Infinity): number {
    if (!Number.isFinite(peerNow)) throw new ProtocolError('a frame has no time');
    const now = this.#clock.now();
    const drifted = this.clockOffset + (now - this.heardAt) * DRIFT;
    this.clockOffset = Math.max(Math.min(drifted, now - peerNow), ackedAt - peerNow);
    this.heardAt = now;
    return now - peerNow - this.clockOffset;
  }

  /** Called every `TICK_MS`. */
  tick(): void {
    this.#out.trim();
    this.acknowledgeSoon();
  }

  acknowledgeSoon(): void {
    if (this.#framesOwed > 0) this.#flushSoon();
  }

  /**
   * Sends a frame, even an empty one, unless one has just left. In a process with a thousand busy
   * sockets, ZeroMQ's may go unpolled for seconds, and only a send makes it read the credit that waits.
   */
  nudge(now: number): void {
    if (now > this.#sentAt + NUDGE_MS) this.flush(true);
  }

  flush(isForced = false): void {
    const hasRecords = this.#out.length > HEADER_BYTES;
    // A ping only rides with other records, or two slow peers would ping each other for ever.
    if (hasRecords && this.#isPingDue) this.#out.number(RecordType.Ping);
    this.#isPingDue &&= !hasRecords;
    if (!hasRecords && this.#framesOwed === 0 && !isForced) return;
    const frame = this.#out.take();
    frame[0] = FRAME_MARK;
    frame.writeUInt32LE(this.#framesOwed, 1);
    frame.writeDoubleLE((this.#frame.sentAt = this.#sentAt = this.#clock.now()), 5);
    this.#framesOwed = this.#bytesOwed = this.#payloads = 0;
    // A frame of acknowledgements alone is not acknowledged, or the exchange would never end.
    if (hasRecords) {
      this.#frame.bytes = frame;
      this.#unread.push(this.#frame);
      this.#frame = new SentFrame();
    }
    this.#send(frame);
  }

  #noteInFlight(messages: number): void {
    this.#peak = Math.max(messages, this.#peak - 1 / 16);
  }

  #wrotePayload(least: number): void {
    const enough = Math.max(least, this.#peak / 2);
    if (
      ++this.#payloads >= Math.min(enough, FRAME_PAYLOADS.most) ||
      this.#out.length >= FRAME_BYTES
    )
      this.flush();
  }

  #flushSoon(): void {
    if (this.#isFlushDue) return;
    this.#isFlushDue = true;
    this.#clock.soon(this.#flushWhenDue);
  }

  readonly #flushWhenDue = (): void => {
    this.#isFlushDue = false;
    this.flush();
  };
}
