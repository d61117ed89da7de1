import type { Callback } from '../message/envelope.js';
import type { KinoErrorCode } from '../message/kino-error.js';
import type { FullThreshold } from '../message/threshold.js';
import { Backlog } from '../runtime/backlog.js';
import type { Clock } from '../runtime/clock.js';
import { IdTable } from '../runtime/id-table.js';
import { ProtocolError } from './bytes.js';
import type { Feature } from './hello.js';
import { Load } from './load.js';
import { featureNeededBy, writeMessage, type MessageRecord } from './message-record.js';
import type { Outbox } from './outbox.js';
import { costOf, mayOverdraw, Overdraft, OverdraftLimit } from './overdraft.js';
import { RecordType } from './records.js';
import type { Wire } from './wire.js';

/** One envelope on its way to one receiver, as a link sees it. */
export interface Copy extends MessageRecord {
  readonly size: number;
  /** Whether the peer is to acknowledge it at once, so that `read` can be reported. */
  readonly needsAcknowledgement: boolean;
  channel: Channel | undefined;
  /** Its place among the link's messages, from 1; or 0 while it is not written. */
  id: number;
  writtenAt: number;
  /** Whether it is in its channel's `Overdraft`. */
  isOverdrawn: boolean;
}

/** Hears what becomes of the copies that links take. Each ends in one of its last four methods. */
export interface CopyTracker {
  /** It is written, and within its channel's threshold. */
  written(copy: Copy): void;
  /** The peer has read it and accepted it. */
  read(copy: Copy): void;
  /** The peer has finished it. If it failed there, the peer has reported that. */
  finished(copy: Copy, failure: KinoErrorCode | undefined): void;
  /** The peer has certainly not started it. */
  returned(copy: Copy, isRouteGone: boolean): void;
  /** It needs a feature that the peer lacks, so it was not written. */
  unsupported(copy: Copy, feature: Feature): void;
  /** The link closed, and nobody knows whether it ran. */
  lost(copy: Copy, reason: string, wasRead: boolean): void;
}

/** The sending end of one route on one link. */
export class Channel {
  /** Its unfinished messages within the threshold, and those beyond it. */
  readonly load = new Load();
  readonly overdraft: Overdraft<Copy>;
  readonly overdraftLimit = new OverdraftLimit();
  /** Stays set until a message finishes, so that a small message cannot pass a larger, older one. */
  isBlocked = false;
  /** Stays set in the same way, so that an event cannot overdraw past an older request that may not. */
  hasRefused = false;
  /** Its number on the link; -1 until its first message is written. */
  id = -1;
  lastCallback: Callback | undefined;
  /** How many of its messages have been finished or returned. */
  finished = 0;

  constructor(
    readonly sender: LinkSender,
    /** What the peer knows it by: the route, unless the peer is a gateway. */
    readonly name: string,
    readonly route: string,
    public threshold: FullThreshold,
  ) {
    this.overdraft = new Overdraft(sender);
  }

  get unfinished(): number {
    return this.load.messages + this.overdraft.size;
  }

  admits(copy: Copy): boolean {
    if (this.covers(copy)) return true;
    if (this.sender.isUnderPressure) return false;
    this.sender.block(this);
    this.hasRefused ||= !this.sender.mayOverdraw(copy, this);
    return !this.hasRefused;
  }

  /** Whether a further copy would be within the threshold, or may pass it as a deeper one. */
  covers({ size, envelope }: Copy): boolean {
    if (this.load.yieldsTo(envelope.hops)) return true;
    return !this.isBlocked && !this.sender.isUnderPressure && this.fits(size);
  }

  fits(size: number): boolean {
    const { load, threshold, sender } = this;
    return load.fits(threshold, size) && load.bytes + size <= sender.outbox.maxChannelBytes;
  }
}

/** The half of a link that sends copies, and remembers them until they are finished. */
export class LinkSender {
  /** The copies in its care, which is the measure of how busy the peer is. */
  load = 0;
  /** Whether this node relies on it, as it does from the first copy on. */
  isUsed = false;
  /** Whether the peer's inbox is full, which shrinks every channel to one message. */
  isUnderPressure = false;
  /** Messages are written while fewer bytes of them than this are unread. The peer sets it. */
  windowBytes = 0;
  /** What the peer's greeting says that it can do. */
  features: readonly string[] = [];
  /** What the overdrafts of its channels add up to. The read window limits that too. */
  overdrawnBytes = 0;

  readonly #wire: Wire;
  readonly #clock: Clock;
  readonly #tracker: CopyTracker;
  readonly #channels = new Map<string, Channel>();
  readonly #blocked = new Set<Channel>();
  readonly #unfinished = new IdTable<Copy>();
  /** Copies that wait, in order, for the greeting or for room in the peer's read window. */
  readonly #backlog = new Backlog<Copy>();
  /** The messages up to `staleUpTo` that are still unfinished, and `written` at the last review. */
  #stale = 0;
  #staleUpTo = 0;
  #writtenAtReview = 0;
  #opened = 0;
  #written = 0;

  constructor(
    wire: Wire,
    tracker: CopyTracker,
    clock: Clock,
    readonly outbox: Outbox,
  ) {
    this.#clock = clock;
    this.#wire = wire;
    this.#tracker = tracker;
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

  /**
   * How busy the peer is, for a sender on `channel`. Old messages of other routes do not count, or one
   * handler that never settles would keep its node from ever being the least busy again.
   */
  loadFor(channel: Channel | undefined): number {
    if (this.#stale === 0) return this.load;
    return Math.max(this.load - this.#stale, channel?.sender === this ? channel.unfinished : 0);
  }

  /** Called every few seconds. What was unfinished the time before, and still is, is old. */
  reviewAges(): void {
    const upTo = (this.#staleUpTo = this.#writtenAtReview);
    this.#writtenAtReview = this.#written;
    this.#stale =
      this.load === 0 ? 0 : this.#unfinished.values().filter(({ id }) => id <= upTo).length;
  }

  channels(): Iterable<Channel> {
    return this.#channels.values();
  }

  channel(name: string, route: string, threshold: FullThreshold): Channel {
    let channel = this.#channels.get(name);
    if (channel) channel.threshold = threshold;
    else this.#channels.set(name, (channel = new Channel(this, name, route, threshold)));
    return channel;
  }

  block(channel: Channel): void {
    channel.isBlocked = true;
    this.#blocked.add(channel);
  }

  /** Only a copy that can be written at once goes beyond the threshold. */
  mayOverdraw(copy: Copy, { overdraft, overdraftLimit, threshold }: Channel): boolean {
    return (
      mayOverdraw(copy.envelope) &&
      overdraft.bytes + costOf(copy) <= overdraftLimit.bytesAt(this.#clock.now()) &&
      this.overdrawnBytes + costOf(copy) <= this.windowBytes &&
      this.#backlog.size === 0 &&
      this.#hasRoom &&
      threshold.resume === 'finished' &&
      this.features.includes('overdraft')
    );
  }

  /** Takes a copy that `channel` admits. */
  take(copy: Copy, channel: Channel): void {
    copy.channel = channel;
    copy.id = 0;
    this.load++;
    this.isUsed = true;
    if (channel.covers(copy)) this.#cover(copy, channel);
    else channel.overdraft.add(copy);
    if (this.#backlog.size === 0 && this.#hasRoom) this.#write(copy);
    else this.#backlog.push(copy);
  }

  /** Drops a copy that is not written yet. */
  remove(copy: Copy): void {
    this.#backlog.drop(copy);
    this.#release(copy);
  }

  writeBacklog(): void {
    while (this.#backlog.size > 0 && this.#hasRoom) this.#write(this.#backlog.shift()!);
  }

  /** The peer has finished message `id`. */
  finished(id: number, failure: KinoErrorCode | undefined): void {
    const copy = this.#takeBack(id);
    const { overdraftLimit } = copy.channel!;
    if (mayOverdraw(copy.envelope)) overdraftLimit.finished(copy, this.#wire, this.windowBytes);
    this.#tracker.finished(copy, failure);
  }

  /** The peer has no handler for message `id` any more. */
  returned(id: number): void {
    this.#tracker.returned(this.#takeBack(id), true);
  }

  /** Gives back what is not written, and what was written after the first `accepted` messages. */
  recall(accepted = Infinity): void {
    const written = accepted < this.#written ? this.#unfinished.values() : [];
    const late = written.filter(({ id }) => id > accepted);
    for (const { id } of late) this.#unfinished.delete(id);
    // Newest first, so that each goes to the front of the queue that it came from.
    for (const copy of [...late, ...this.#backlog.takeAll()].toReversed()) {
      this.#release(copy);
      this.#tracker.returned(copy, false);
    }
  }

  /** The link is closed. */
  abandon(reason: string): void {
    this.recall();
    const copies = this.#unfinished.values();
    for (const { id } of copies) this.#unfinished.delete(id);
    for (const copy of copies) {
      this.#release(copy);
      this.#tracker.lost(copy, reason, copy.id <= this.#wire.messagesRead);
    }
  }

  get #hasRoom(): boolean {
    return this.#wire.unreadMessageBytes < this.windowBytes;
  }

  #write(copy: Copy): void {
    const channel = copy.channel!;
    const feature = featureNeededBy(copy.envelope);
    if (feature && !this.features.includes(feature)) {
      this.#release(copy);
      return this.#tracker.unsupported(copy, feature);
    }
    if (channel.id < 0) {
      channel.id = this.#opened++;
      this.#wire.record(RecordType.Open).text(channel.name);
    }
    copy.id = ++this.#written;
    this.#unfinished.add(copy);
    const out = this.#wire.record(RecordType.Message).number(channel.id);
    copy.writtenAt = this.#wire.writingAt;
    writeMessage(out, copy, channel, copy.envelope.key === undefined && this.#mayOvertake(channel));
    if (copy.needsAcknowledgement) this.#awaitAcknowledgement(copy.id);
    const { hops, replyTo } = copy.envelope;
    this.#wire.wroteMessage(
      copy.size,
      this.load,
      hops > 0 || replyTo?.callback.wants === 'message',
    );
    if (!copy.isOverdrawn) this.#tracker.written(copy);
  }

  #cover({ size, envelope }: Copy, channel: Channel): void {
    channel.load.add(size, envelope.hops);
    if (!channel.load.fits(channel.threshold, 1)) this.block(channel);
  }

  #awaitAcknowledgement(id: number): void {
    this.#wire.whenRead((isRead) => {
      const copy = this.#unfinished.get(id);
      if (isRead && copy) this.#tracker.read(copy);
    });
  }

  /** Whether all else that is unfinished is on blocked channels, which hold up no other route. */
  #mayOvertake(channel: Channel): boolean {
    if (this.#blocked.size === 0 || channel.unfinished > 1) return false;
    let blockedLoad = 0;
    for (const other of this.#blocked) if (other !== channel) blockedLoad += other.unfinished;
    return blockedLoad === this.load - 1;
  }

  #takeBack(id: number): Copy {
    const copy = this.#unfinished.get(id);
    if (!copy) throw new ProtocolError(`message ${id} was finished twice, or never sent`);
    this.#unfinished.delete(id);
    this.#release(copy);
    copy.channel!.finished++;
    return copy;
  }

  #release(copy: Copy): void {
    const channel = copy.channel!;
    this.load--;
    if (copy.id > 0 && copy.id <= this.#staleUpTo) this.#stale--;
    const { load, overdraft } = channel;
    channel.hasRefused = false;
    if (copy.isOverdrawn) overdraft.remove(copy);
    else load.remove(copy.size, copy.envelope.hops);
    for (let next; (next = overdraft.oldest) && (load.yieldsTo(0) || channel.fits(next.size));) {
      overdraft.remove(next);
      this.#cover(next, channel);
      this.#tracker.written(next);
    }
    const resumes = channel.threshold.resume === 'finished' || load.messages === 0;
    if (channel.isBlocked && resumes && overdraft.size === 0) {
      channel.isBlocked = false;
      this.#blocked.delete(channel);
    }
  }
}
