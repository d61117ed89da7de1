import { checkMetadata, encodeMetadata } from '../message/call-options.js';
import type { SendOptions, Metadata } from '../message/call-options.js';
import { Envelope, type Message, type ReplyTo } from '../message/envelope.js';
import { amend, KinoError } from '../message/kino-error.js';
import { MAX_METADATA_LENGTH } from '../message/limits.js';
import { inPartition, MAX_ROUTE_LENGTH, quoted, routeName } from '../message/route.js';
import type { Basics } from '../monitoring/basics.js';
import { describeError } from '../runtime/log.js';

/** What a message takes over from the step of its flow before it. */
export interface PreviousStep {
  readonly hops: number;
  readonly metadata: string | undefined;
  readonly correlationId: string;
  readonly trace: string | undefined;
}

/** Turns a node's messages into envelopes, and numbers them. */
export class Encoder {
  #serial = 0;

  constructor(private readonly parts: Basics) {}

  nextSerial(): number {
    return ++this.#serial;
  }

  deadlineIn(timeoutMs = Infinity): number {
    return timeoutMs === Infinity ? Infinity : this.parts.clock.now() + timeoutMs;
  }

  /** Throws a `KinoError` if the message cannot be sent. */
  encode(message: Message, deadline: number, replyTo?: ReplyTo, previous?: PreviousStep): Envelope {
    const { nodeId, codecs, limits } = this.parts;
    const { value, options, isPacket, trace = (previous ?? options.parent)?.trace } = message;
    const route = inPartition(message.route, options.partition);
    try {
      if (route.length > MAX_ROUTE_LENGTH) {
        throw new KinoError('TOO_LARGE', `A pattern may have ${MAX_ROUTE_LENGTH} characters.`);
      }
      const hops = previous ? previous.hops + 1 : 0;
      if (hops >= limits.maxHops) {
        const reason = `${quoted(route)} would make its flow longer than maxHops (${limits.maxHops}).`;
        throw new KinoError('TOO_MANY_HOPS', reason);
      }
      const codec = codecs.forRoute(route);
      const maxBytes = limits.maxMessageBytes;
      const packs = !message.isKept;
      const payload = codecs.encode(value, { route, codec, maxBytes, isPacket, packs });
      const added = this.#metadataOf(options);
      return new Envelope({
        route,
        serial: this.nextSerial(),
        hops,
        payload,
        deadline,
        metadata: added ? encodeMetadata(added, previous?.metadata) : previous?.metadata,
        correlationId: (previous ?? options.parent)?.correlationId,
        replyTo,
        key: options.key === undefined ? undefined : String(options.key),
        origin: undefined,
        hasBody: message.hasBody,
        // Baggage has no limit of its own, and a trace is not worth failing a message for.
        trace: trace !== undefined && trace.length <= MAX_METADATA_LENGTH ? trace : undefined,
      });
    } catch (error) {
      const facts = { route: routeName(route), node: nodeId, mayHaveRun: previous !== undefined };
      throw amend(error as KinoError, facts);
    }
  }

  /** The call's own metadata, over that of its parent or else of the app's own store. */
  #metadataOf({ metadata: own, parent }: SendOptions): Metadata | undefined {
    const { context } = this.parts.limits;
    if (!parent && !context?.outgoing) return own;
    if (parent) return parent.getMetadata() ? { ...parent.getMetadata(), ...own } : own;
    try {
      const given = context!.outgoing!() ?? {};
      // A value that the store lacks must not hide one that the flow has.
      const pairs = Object.entries(checkMetadata(given, 'context.outgoing()')).filter(
        ([, text]) => text !== undefined,
      );
      return pairs.length > 0 ? { ...Object.fromEntries(pairs), ...own } : own;
    } catch (cause) {
      throw new KinoError('BAD_MESSAGE', `The option "context" failed: ${describeError(cause)}`, {
        cause,
      });
    }
  }
}
