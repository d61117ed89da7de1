import { sizeOf, type Audience, type Envelope, type Origin } from '../message/envelope.js';
import type { KinoErrorCode } from '../message/kino-error.js';
import { quoted } from '../message/route.js';
import type { FullThreshold } from '../message/threshold.js';
import { ProtocolError, type Reader } from './bytes.js';
import { Load } from './load.js';
import { readMessage, type ChannelMemory, type RemoteEnd } from './message-record.js';
import { costOf, mayOverdraw, Overdraft } from './overdraft.js';
import { MAX_ROUTE_BYTES, RecordType } from './records.js';
import type { Wire } from './wire.js';

/** What the names of one link's channels may add up to, each counted as at least 128 bytes. */
const MAX_CHANNEL_BYTES = 8 * 1024 * 1024;

/** What became of a delivery: it was handled, it goes back to its sender, it failed, or its sender is left to find it lost. */
export type Finish = 'done' | 'unstarted' | 'lost' | KinoErrorCode;

/** Says how much a sender may have unfinished on a channel, or that nothing handles it. */
export interface CreditLimits {
  thresholdOf(channel: string): FullThreshold | undefined;
}

/** The receiving end of a channel. */
export interface ReceivingChannel extends ChannelMemory {
  readonly load: Load;
  readonly overdraft: Overdraft<Delivery>;
  /** As of its latest message. Its handler may have gone since. */
  threshold?: FullThreshold;
}

/** A copy that has arrived. It counts against its channel until it is finished. */
export class Delivery {
  isFinished = false;
  /** Whether it is in its channel's `Overdraft`, and so must not start yet. */
  isOverdrawn = false;
  readonly envelope: Envelope;
  readonly audience: Audience;
  readonly attempt: number;
  readonly size: number;
  /** Whether it may start before its sender's earlier messages, which are on blocked channels. */
  readonly overtakes: boolean;

  constructor(
    /** Its place among the link's messages, from 1. */
    readonly id: number,
    readonly channel: ReceivingChannel,
    readonly from: RemoteEnd,
    record: ReturnType<typeof readMessage>,
  ) {
    this.envelope = record.envelope;
    this.audience = record.audience;
    this.attempt = record.attempt;
    this.overtakes = record.overtakes;
    this.size = sizeOf(record.envelope);
  }

  /** Who sent the message first. */
  get origin(): Origin {
    const { id, service } = this.from;
    return this.envelope.origin ?? { id, service, serial: this.envelope.serial };
  }
}

/** The half of a link that takes messages in, holds the sender to its credit, and returns that. */
export class LinkReceiver {
  /** The cost of all messages that it has accepted, and of those that are overdrawn now. */
  receivedBytes = 0;
  overdrawnBytes = 0;
  readonly #wire: Wire;
  readonly #limits: CreditLimits;
  readonly #channels: ReceivingChannel[] = [];
  #channelBytes = 0;
  #count = 0;
  #isAccepting = true;

  constructor(
    wire: Wire,
    limits: CreditLimits,
    private readonly maxOverdrawnBytes: number,
  ) {
    this.#wire = wire;
    this.#limits = limits;
  }

  openChannel(input: Reader): void {
    const name = input.text(MAX_ROUTE_BYTES);
    this.#channelBytes += Math.max(128, name.length);
    if (this.#channelBytes > MAX_CHANNEL_BYTES) throw new ProtocolError('too many channels');
    this.#channels.push({
      name,
      load: new Load(),
      overdraft: new Overdraft(this),
      lastCallback: undefined,
    });
  }

  /** Reads the number of a channel, and returns that. */
  readChannel(input: Reader): ReceivingChannel {
    const channel = this.#channels[input.number()];
    if (!channel) throw new ProtocolError('a message came on a channel that is not open');
    return channel;
  }

  /** Reads a Message record. Returns nothing if the sender is to take the message elsewhere. */
  read(input: Reader, from: RemoteEnd): Delivery | undefined {
    const channel = this.readChannel(input);
    const record = readMessage(input, channel, from);
    const delivery = new Delivery(++this.#count, channel, from, record);
    this.#wire.readMessage();
    if (!this.#isAccepting) return undefined;

    const { id, size, envelope } = delivery;
    const threshold = this.#limits.thresholdOf(channel.name);
    if (!threshold) return void this.#wire.record(RecordType.Return).number(id);
    const { load, overdraft } = channel;
    const fits = load.fits((channel.threshold = threshold), size) && overdraft.size === 0;
    if (fits || load.yieldsTo(envelope.hops)) load.add(size, envelope.hops);
    else if (
      mayOverdraw(envelope) &&
      this.overdrawnBytes + costOf(delivery) <= this.maxOverdrawnBytes
    )
      overdraft.add(delivery);
    else throw new ProtocolError(`the sender overran its credit on ${quoted(channel.name)}`);
    this.receivedBytes += costOf(delivery);
    return delivery;
  }

  /** The channel's oldest overdrawn delivery, if the threshold has room for it now. It may then start. */
  coverNext({ load, overdraft, threshold }: ReceivingChannel): Delivery | undefined {
    const next = overdraft.oldest;
    if (!next || !(load.yieldsTo(0) || load.fits(threshold!, next.size))) return undefined;
    overdraft.remove(next);
    load.add(next.size, 0);
    return next;
  }

  /** Returns a delivery's credit to its sender, and if it is `unstarted`, the message too. */
  finish(delivery: Delivery, how: Finish): void {
    const { id, channel, size, envelope } = delivery;
    delivery.isFinished = true;
    if (delivery.isOverdrawn) channel.overdraft.remove(delivery);
    else channel.load.remove(size, envelope.hops);
    if (how === 'done') this.#wire.record(RecordType.Done).number(id);
    else if (how === 'unstarted') this.#wire.record(RecordType.Return).number(id);
    else if (how !== 'lost') this.#wire.record(RecordType.Failed).number(id).text(how);
  }

  /** Tells the sender how many messages were accepted. It takes all later ones elsewhere. */
  sayGoodbye(): void {
    if (this.#isAccepting) this.#wire.record(RecordType.Goodbye).number(this.#count);
    this.#isAccepting = false;
  }
}
