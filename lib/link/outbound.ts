import type { Callback } from '../message/envelope.js';
import type { KinoErrorCode } from '../message/kino-error.js';
import type { FullThreshold } from '../message/threshold.js';
import { Ledger } from '../runtime/ledger.js';
import { Backlog } from './backlog.js';
import { ProtocolError } from './bytes.js';
import { Load } from './load.js';
import { writeMessage, type Copy } from './message-record.js';
import { RecordType } from './records.js';
import type { Wire } from './wire.js';

/** A copy of a message in a link's care. Exactly one of the last three methods ends that. */
export interface Consignment extends Copy {
  readonly size: number;
  channel: Channel | undefined;
  /** Its place among the link's messages, from 1; or 0 while it is not written. */
  id: number;
  /** Whether `read` is to be called, which costs the peer a prompt acknowledgement. */
  readonly needsAcknowledgement: boolean;
  written(): void;
  /** The peer has read it and accepted it. */
  read(): void;
  /** The peer has finished it. A failure there has been reported there. */
  finished(failure: KinoErrorCode | undefined): void;
  /** The peer has certainly not started it. */
  returned(isRouteGone: boolean): void;
  /** The link closed, and nobody knows whether it ran. */
  lost(reason: string, wasRead: boolean): void;
}

/** The sending end of one route on one link. */
export class Channel {
  readonly load = new Load();
  /** Stays set until a message finishes, so that a small message cannot pass a larger, older one. */
  isBlocked = false;
  /** Its number on the link; -1 until its first message is written. */
  id = -1;
  lastCallback: Callback | undefined;

  constructor(
    readonly outbound: Outbound,
    readonly route: string,
    public threshold: FullThreshold,
  ) {}

  /** `maxBytes` is the sender's own limit, beside the receiver's threshold. */
  admits(size: number, hops: number, maxBytes: number): boolean {
    const { load } = this;
    if (load.yieldsTo(hops)) return true;
    if (this.isBlocked || this.outbound.isSqueezed) return false;
    if (load.fits(this.threshold, size) && load.bytes + size <= maxBytes) return true;
    this.outbound.block(this);
    return false;
  }
}

/** The half of a link that sends messages, and remembers them until they are finished. */
export class Outbound {
  /** Messages in its care: the measure of how busy the peer is. */
  load = 0;
  /** Whether the peer's inbox is full, which shrinks every channel to one message. */
  isSqueezed = false;
  /** Messages are written while fewer bytes of them than this are unread. The peer sets it. */
  windowBytes = 0;

  readonly #wire: Wire;
  readonly #channels = new Map<string, Channel>();
  readonly #blocked = new Set<Channel>();
  readonly #unfinished = new Ledger<Consignment>();
  /** Messages that wait, in order, for the handshake or for room in the peer's read window. */
  readonly #backlog = new Backlog<Consignment>();
  #opened = 0;
  #written = 0;

  constructor(wire: Wire) {
    this.#wire = wire;
  }

  /** How many messages this link has ever written. */
  get written(): number {
    return this.#written;
  }

  /** How many it will have written once its backlog has gone. */
  get given(): number {
    return this.#written + this.#backlog.size;
  }

  get hasBacklog(): boolean {
    return this.#backlog.size > 0;
  }

  channels(): Iterable<Channel> {
    return this.#channels.values();
  }

  channel(route: string, threshold: FullThreshold): Channel {
    let channel = this.#channels.get(route);
    if (channel) channel.threshold = threshold;
    else this.#channels.set(route, (channel = new Channel(this, route, threshold)));
    return channel;
  }

  block(channel: Channel): void {
    channel.isBlocked = true;
    this.#blocked.add(channel);
  }

  /** Takes a message that `channel` admits. */
  take(item: Consignment, channel: Channel): void {
    item.channel = channel;
    item.id = 0;
    this.load++;
    channel.load.add(item.size, item.envelope.hops);
    if (!channel.load.fits(channel.threshold, 1)) this.block(channel);
    if (this.#backlog.size === 0 && this.#hasRoom) this.#write(item);
    else this.#backlog.push(item);
  }

  /** Drops a message that is not written yet. */
  remove(item: Consignment): void {
    this.#backlog.drop(item);
    this.#release(item);
  }

  writeBacklog(): void {
    while (this.#backlog.size > 0 && this.#hasRoom) this.#write(this.#backlog.shift()!);
  }

  /** Gives up a message that the peer has finished or returned. */
  settle(id: number): Consignment {
    const item = this.#unfinished.get(id);
    if (!item) throw new ProtocolError(`message ${id} was finished twice, or never sent`);
    this.#unfinished.delete(id);
    this.#release(item);
    return item;
  }

  /** Gives back what is not written, and what was written after the first `accepted` messages. */
  recall(accepted = Infinity): void {
    const items = this.#backlog.takeAll();
    if (accepted < this.#written) {
      const late = this.#unfinished.values().filter(({ id }) => id > accepted);
      for (const { id } of late) this.#unfinished.delete(id);
      items.unshift(...late);
    }
    // Newest first, so that each goes to the front of the queue that it came from.
    for (const item of items.toReversed()) {
      this.#release(item);
      item.returned(false);
    }
  }

  /** The link is closed. */
  abandon(reason: string): void {
    this.recall();
    const items = this.#unfinished.values();
    for (const { id } of items) this.#unfinished.delete(id);
    for (const item of items) {
      this.#release(item);
      item.lost(reason, item.id <= this.#wire.messagesRead);
    }
  }

  get #hasRoom(): boolean {
    return this.#wire.unreadMessageBytes < this.windowBytes;
  }

  #write(item: Consignment): void {
    const channel = item.channel!;
    if (channel.id < 0) {
      channel.id = this.#opened++;
      this.#wire.record(RecordType.Open).text(channel.route);
    }
    item.id = ++this.#written;
    this.#unfinished.add(item);
    const out = this.#wire.record(RecordType.Message).number(channel.id);
    writeMessage(out, item, channel, item.envelope.key === undefined && this.#mayOvertake(channel));
    if (item.needsAcknowledgement) this.#awaitAcknowledgement(item.id);
    this.#wire.wroteMessage(item.size, this.load);
    item.written();
  }

  #awaitAcknowledgement(id: number): void {
    this.#wire.whenRead((isRead) => isRead && this.#unfinished.get(id)?.read());
  }

  /** Whether all else that is unfinished is on blocked channels, which hold up no other route. */
  #mayOvertake(channel: Channel): boolean {
    if (this.#blocked.size === 0 || channel.load.messages > 1) return false;
    let blockedLoad = 0;
    for (const other of this.#blocked) if (other !== channel) blockedLoad += other.load.messages;
    return blockedLoad === this.load - 1;
  }

  #release(item: Consignment): void {
    const channel = item.channel!;
    this.load--;
    channel.load.remove(item.size, item.envelope.hops);
    if (channel.isBlocked && (channel.threshold.resume === 'finished' || !channel.load.messages)) {
      channel.isBlocked = false;
      this.#blocked.delete(channel);
    }
  }
}
