import { sizeOf, type Audience, type Callback, type Envelope } from '../message/envelope.js';
import type { KinoErrorCode } from '../message/kino-error.js';
import { quoted } from '../message/route.js';
import type { FullThreshold } from '../message/threshold.js';
import { ProtocolError, type Reader } from './bytes.js';
import { Load } from './load.js';
import { readMessage, type Source } from './message-record.js';
import { MAX_ROUTE_BYTES, RecordType } from './records.js';
import type { Wire } from './wire.js';

/** What the names of one link's channels may add up to, each counted as at least 128 bytes. */
const MAX_CHANNEL_BYTES = 8 * 1024 * 1024;

/** What became of a message at its receiver. */
export type Outcome = 'done' | 'unstarted' | KinoErrorCode;

interface Channel {
  readonly route: string;
  readonly load: Load;
  lastCallback: Callback | undefined;
}

/** A message that has come in and is not finished. */
export class Arrival {
  readonly envelope: Envelope;
  readonly audience: Audience;
  readonly attempt: number;
  /** Its place among the link's messages, from 1. */
  readonly id: number;
  readonly size: number;
  /** Whether it may start before its sender's earlier messages, which are on blocked channels. */
  readonly overtakes: boolean;
  readonly channel: Channel;

  constructor(fields: Arrival) {
    this.envelope = fields.envelope;
    this.audience = fields.audience;
    this.attempt = fields.attempt;
    this.id = fields.id;
    this.size = fields.size;
    this.overtakes = fields.overtakes;
    this.channel = fields.channel;
  }
}

/** The half of a link that takes messages in, holds the sender to its credit, and returns it. */
export class Inbound {
  readonly #wire: Wire;
  readonly #thresholdOf: (route: string) => FullThreshold | undefined;
  readonly #channels: Channel[] = [];
  #channelBytes = 0;
  #count = 0;
  #isAccepting = true;

  constructor(wire: Wire, thresholdOf: (route: string) => FullThreshold | undefined) {
    this.#wire = wire;
    this.#thresholdOf = thresholdOf;
  }

  openChannel(input: Reader): void {
    const route = input.text(MAX_ROUTE_BYTES);
    this.#channelBytes += Math.max(128, route.length);
    if (this.#channelBytes > MAX_CHANNEL_BYTES) throw new ProtocolError('too many channels');
    this.#channels.push({ route, load: new Load(), lastCallback: undefined });
  }

  /** Reads a Message record. Returns nothing if the sender is to take the message elsewhere. */
  read(input: Reader, source: Source): Arrival | undefined {
    const channel = this.#channels[input.number()];
    if (!channel) throw new ProtocolError('a message came on a channel that is not open');
    const { envelope, audience, attempt, overtakes } = readMessage(input, channel, source);
    const id = ++this.#count;
    if (!this.#isAccepting) return undefined;

    const threshold = this.#thresholdOf(channel.route);
    if (!threshold) {
      this.#wire.record(RecordType.Return).number(id);
      return undefined;
    }
    const size = sizeOf(envelope);
    const { load } = channel;
    if (!load.fits(threshold, size) && !load.yieldsTo(envelope.hops)) {
      throw new ProtocolError(`the sender overran its credit on ${quoted(channel.route)}`);
    }
    load.add(size, envelope.hops);
    return new Arrival({ id, envelope, audience, attempt, size, overtakes, channel });
  }

  /** Returns a message's credit; if it is `unstarted`, the message too. */
  release({ id, channel, size, envelope }: Arrival, outcome: Outcome): void {
    channel.load.remove(size, envelope.hops);
    if (outcome === 'done') this.#wire.record(RecordType.Done).number(id);
    else if (outcome === 'unstarted') this.#wire.record(RecordType.Return).number(id);
    else this.#wire.record(RecordType.Failed).number(id).text(outcome);
  }

  /** Tells the sender how many messages were accepted. It takes all later ones elsewhere. */
  sayGoodbye(): void {
    if (this.#isAccepting) this.#wire.record(RecordType.Goodbye).number(this.#count);
    this.#isAccepting = false;
  }
}
