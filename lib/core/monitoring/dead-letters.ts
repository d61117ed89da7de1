import {
  messageIdOf,
  type Envelope,
  type MessageIdentity,
  type Origin,
} from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import { classOfRoute } from '../message/message-class.js';
import type { Codecs } from '../message/codecs.js';
import { quoted, routeName } from '../message/route.js';
import { isolated } from '../runtime/async-context.js';
import type { Log } from '../runtime/log.js';
import type { MessageFacts, RecentDeadLetter } from './events.js';
import type { Monitor } from './monitor.js';

const RECENT_DEAD_LETTERS = 20;

/** Reports the one-way messages that a node could not have handled: as an event, a count and a line. */
export class DeadLetters {
  readonly recent: RecentDeadLetter[] = [];
  /** If set, it gets them in place of this node's log and listeners. */
  redirect: ((error: KinoError, route: string, facts: MessageFacts) => void) | undefined;

  constructor(
    private readonly nodeId: string,
    private readonly log: Log,
    private readonly monitor: Monitor,
    private readonly codecs: Codecs,
  ) {}

  /** `service` has missed the message. `origin` is needed for one that another node sent. */
  report(error: KinoError, envelope: Envelope, service: string | undefined, origin?: Origin): void {
    const identity = this.identify(envelope, service, origin);
    this.reportFacts(error, envelope.route, identity, () => this.#decode(envelope));
  }

  /** For a message without an envelope. `decode` gives the message, and runs only if someone listens. */
  reportFacts(
    error: KinoError,
    route: string,
    identity: MessageIdentity,
    decode: () => unknown = () => undefined,
  ): void {
    const { monitor, log } = this;
    const describe = (): MessageFacts => ({ ...identity, message: isolated(decode) });
    monitor.counters.deadLetters++;
    if (this.redirect) return this.redirect(error, route, describe());
    // What a handler threw may quote the payload, which must stay out of logs.
    const { code, node, message } = error;
    const reason = code === 'HANDLER_FAILED' ? `A handler on ${node} failed.` : message;
    const summary = { at: Date.now(), code, route: routeName(route), reason };
    if (this.recent.push(summary) > RECENT_DEAD_LETTERS) this.recent.shift();
    const ids = `messageId ${identity.messageId}, correlationId ${identity.correlationId}`;
    log.warnSparingly(
      `${code} ${route}`,
      `Dead letter on ${quoted(route)} (${code}): ${reason} [${ids}]`,
    );
    if (!monitor.hasListeners('deadLetter')) return;
    monitor.emit('deadLetter', { error, route: routeName(route), ...describe() });
  }

  identify(
    envelope: Envelope,
    service: string | undefined,
    origin = envelope.origin,
  ): MessageIdentity {
    const { serial, correlationId, metadata } = envelope;
    const messageId = messageIdOf(origin ?? { id: this.nodeId, serial });
    return {
      messageId,
      correlationId: correlationId ?? messageId,
      metadata: metadata === undefined ? undefined : JSON.parse(metadata),
      service: service || undefined,
    };
  }

  /** A payload that cannot be decoded is a dead letter all the same. */
  #decode({ route, payload }: Envelope): unknown {
    try {
      const value = this.codecs.decode(payload, route, classOfRoute(route));
      return payload.isPacket ? (Object(value).data ?? value) : value;
    } catch {
      return undefined;
    }
  }
}
