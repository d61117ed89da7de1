import type { Link } from '../link/link.js';
import { encodeMetadata, type CallOptions } from '../message/call-options.js';
import {
  Envelope,
  messageIdOf,
  type MessageIdentity,
  type Call,
  type Callback,
  type Distribution,
  type Reply,
} from '../message/envelope.js';
import { amend, KinoError } from '../message/kino-error.js';
import { MAX_METADATA_LENGTH } from '../message/limits.js';
import { classOfRoute } from '../message/message-class.js';
import type { Codecs } from '../message/payload.js';
import { inPartition, MAX_ROUTE_LENGTH, quoted, routeName } from '../message/route.js';
import type { Monitor } from '../observe/monitor.js';
import type { Tracer } from '../observe/telemetry.js';
import type { Clock } from '../runtime/clock.js';
import { Signals } from '../runtime/signals.js';
import { Mailing, type MailingOrder } from './mailing.js';
import type { MessageRouter } from './message-router.js';
import { Account } from './outbox.js';
import { VersionWatch } from './version-watch.js';

/** A message before it is encoded. */
export interface Draft {
  readonly route: string;
  readonly value: unknown;
  readonly options: CallOptions;
  /** Whether `value` is a whole Nest packet, as a custom serializer left it. */
  readonly isPacket?: boolean;
  readonly trace?: string | undefined;
}

/** The step of a flow that a message follows. */
export interface Lineage {
  readonly hops: number;
  readonly metadata: string | undefined;
  readonly correlationId: string;
  readonly trace: string | undefined;
}

export interface PostParts {
  readonly id: string;
  readonly service: string;
  readonly clock: Clock;
  readonly router: MessageRouter;
  readonly codecs: Codecs;
  readonly monitor: Monitor;
  readonly limits: {
    readonly routeTimeoutMs: number;
    readonly maxMessageBytes: number;
    readonly maxHops: number;
  };
}

/** The way out of a node for the hub and the actors alike: envelopes, one-way messages, replies. */
export class Post {
  readonly id: string;
  readonly service: string;
  readonly clock: Clock;
  readonly router: MessageRouter;
  readonly codecs: Codecs;
  readonly monitor: Monitor;
  readonly routeTimeoutMs: number;
  readonly maxMessageBytes: number;
  readonly signals = new Signals();
  /** Events that wait for a complete directory, or for their producer to send another version. */
  readonly searching = new Account();
  readonly versions: VersionWatch = new VersionWatch(this);
  isClosed = false;
  tracer: Tracer | undefined;
  /** Set by a network for tests, which keeps a record. */
  onSend: ((envelope: Envelope, kind: 'request' | Distribution) => void) | undefined;
  readonly #maxHops: number;
  #serial = 0;

  constructor({ id, service, clock, router, codecs, monitor, limits }: PostParts) {
    this.id = id;
    this.service = service;
    this.clock = clock;
    this.router = router;
    this.codecs = codecs;
    this.monitor = monitor;
    this.routeTimeoutMs = limits.routeTimeoutMs;
    this.maxMessageBytes = limits.maxMessageBytes;
    this.#maxHops = limits.maxHops;
  }

  nextSerial(): number {
    return ++this.#serial;
  }

  deadlineIn(timeoutMs = Infinity): number {
    return timeoutMs === Infinity ? Infinity : this.clock.now() + timeoutMs;
  }

  /** Encodes a message. Throws a `KinoError` if it cannot be sent. */
  seal(draft: Draft, deadline: number, call?: Call, after?: Lineage): Envelope {
    const { value, options, isPacket, trace = after?.trace } = draft;
    const route = inPartition(draft.route, options.partition);
    try {
      if (route.length > MAX_ROUTE_LENGTH) {
        throw new KinoError('TOO_LARGE', `A pattern may have ${MAX_ROUTE_LENGTH} characters.`);
      }
      const hops = after ? after.hops + 1 : 0;
      if (hops >= this.#maxHops) {
        const message = `${quoted(route)} would make its flow longer than maxHops (${this.#maxHops}).`;
        throw new KinoError('TOO_MANY_HOPS', message);
      }
      const codec = this.codecs.forRoute(route);
      const maxBytes = this.maxMessageBytes;
      const payload = this.codecs.encode(value, { route, codec, maxBytes, isPacket });
      return new Envelope({
        route,
        serial: this.nextSerial(),
        hops,
        payload,
        deadline,
        metadata: encodeMetadata(options.metadata, after?.metadata),
        correlationId: after?.correlationId,
        call,
        key: options.key === undefined ? undefined : String(options.key),
        origin: undefined,
        // Baggage has no limit of its own, and a trace is not worth failing a message for.
        trace: trace !== undefined && trace.length <= MAX_METADATA_LENGTH ? trace : undefined,
      });
    } catch (error) {
      const facts = { route: routeName(route), node: this.id, mayHaveRun: after !== undefined };
      throw amend(error as KinoError, facts);
    }
  }

  mail(order: MailingOrder): void {
    const { envelope, distribution } = order;
    if (typeof distribution === 'string')
      this.onSend?.(
        envelope,
        distribution === 'unicast' && envelope.call ? 'request' : distribution,
      );
    new Mailing(this, order).start();
  }

  /** Reports a message that `service` has missed. */
  deadLetter(error: KinoError, envelope: Envelope, service: string | undefined): void {
    this.monitor.deadLetter(error, envelope.route, () => ({
      message: this.#readBack(envelope),
      ...this.identify(envelope, service),
    }));
  }

  /** Takes an envelope that this node has sealed, or one that has an origin. */
  identify(envelope: Envelope, service: string | undefined): MessageIdentity {
    const { origin, serial, correlationId, metadata } = envelope;
    const messageId = messageIdOf(origin ?? { id: this.id, serial });
    return {
      messageId,
      correlationId: correlationId ?? messageId,
      metadata: metadata === undefined ? undefined : JSON.parse(metadata),
      service: service || undefined,
    };
  }

  /** The link to a flow's caller: the one that the message came on, if that leads there. */
  linkToCaller({ node, address }: Callback, cameOn: Link): Link | undefined {
    if (cameOn.peer.id === node && cameOn.state === 'open') return cameOn;
    const { peers } = this.router;
    const canDial = node === this.id || (address !== '' && peers.dialler !== undefined);
    if (this.isClosed || !canDial) return undefined;
    return peers.linkTo(peers.of({ id: node, service: '', address }));
  }

  /** Sends a reply, or returns the outbox's refusal. A reply without a payload always goes. */
  reply(link: Link, reply: Reply, route: string): KinoError | undefined {
    const { peers, outbox } = this.router;
    const account = peers.accountOf(link);
    if (!account) return undefined;
    const { size } = reply.payload;
    if (size > 0 && !outbox.hasRoom(account, size)) return outbox.refusal(route, account);
    peers.reply(link, reply);
    return undefined;
  }

  /** A payload that cannot be decoded is a dead letter all the same. */
  #readBack({ route, payload }: Envelope): unknown {
    try {
      const value = this.codecs.decode(payload, route, classOfRoute(route));
      return payload.isPacket ? (Object(value).data ?? value) : value;
    } catch {
      return undefined;
    }
  }
}
