import {
  messageIdOf,
  type Distribution,
  type Envelope,
  type Message,
} from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import { inPartition, routeName } from '../message/route.js';
import type { Span } from '../monitoring/telemetry.js';
import type { Milestone, OneWayObserver } from '../router/fan-out.js';
import { Pauses } from '../runtime/pauses.js';
import type { Call, CallParts } from './call.js';
import type { Calls } from './calls.js';

const ignore = (): void => {};
/** A producer that awaits each message, and never has to wait, still lets I/O in after this many. */
const MESSAGES_PER_TURN = 256;

/** What `send` returns when the message left at once, as it mostly does. */
export const SENT = Promise.resolve();

/** Sends messages that have no reply, with a promise for each. */
export class OneWaySender {
  readonly #pauses = new Pauses();
  #sentAtOnce = 0;

  constructor(
    private readonly parts: Omit<CallParts, 'pending' | 'nextId'>,
    private readonly calls: Calls,
  ) {}

  /**
   * Resolves when the message has come as far as its options ask. A failure is a dead letter too, so
   * a caller may leave the promise alone: nothing is lost, and nothing is an unhandled rejection.
   */
  send(message: Message, distribution: Distribution): Promise<void> {
    const { encoder, publisher, tracer, clock, plugins } = this.parts;
    const { options, route } = message;
    for (const plugin of plugins) plugin.oneWayStarting?.(message);
    if (options.receipt && distribution === 'unicast') return this.#sendAsCall(message);
    const span = tracer.isOn
      ? tracer.sending(routeName(route), distribution, options.parent)
      : undefined;
    const observer = new LazyPromise(span);
    let envelope: Envelope;
    try {
      const traced = span ? { ...message, trace: span.trace } : message;
      envelope = encoder.encode(traced, encoder.deadlineIn(options.timeoutMs));
    } catch (error) {
      this.refuse(message, error as KinoError);
      clock.nextTurn(() => observer.reached(error as KinoError));
      return observer.promise();
    }
    const until = milestoneOf(message, distribution);
    publisher.publish({ envelope, distribution, options, until, observer });
    const sending = observer.promise();
    return sending === SENT && ++this.#sentAtOnce % MESSAGES_PER_TURN === 0
      ? this.#pause()
      : sending;
  }

  /** Reports a message that could not even be encoded. */
  refuse({ route, value, options }: Message, error: KinoError): void {
    const { nodeId, encoder, deadLetters } = this.parts;
    const messageId = messageIdOf({ id: nodeId, serial: encoder.nextSerial() });
    const { parent, partition, to: service } = options;
    const correlationId = parent?.correlationId ?? messageId;
    const metadata = parent ? { ...parent.getMetadata(), ...options.metadata } : options.metadata;
    const identity = { messageId, correlationId, metadata, service };
    deadLetters.reportFacts(error, inPartition(route, partition), identity, () => value);
  }

  #pause(): Promise<void> {
    const { clock } = this.parts;
    if (!this.#pauses.begin(clock.now())) return SENT;
    return new Promise((resolve) => clock.nextTurn(() => resolve(this.#pauses.end(clock.now()))));
  }

  /** A unicast with a receipt travels as a call, so that a handler's failure comes back in full. */
  #sendAsCall(message: Message): Promise<void> {
    const { deadLetters } = this.parts;
    const sending = new Promise<void>((resolve, reject) => {
      let call: Call | undefined;
      const failed = (error: KinoError): void => {
        const copy = call?.copy;
        if (copy) deadLetters.report(error, copy.envelope, copy.service);
        else this.refuse(message, error);
        reject(error);
      };
      const finished = (): void => resolve(call!.succeed());
      call = this.calls.start(message, 'receipt', { value: ignore, failed, finished });
    });
    sending.catch(ignore);
    return sending;
  }
}

function milestoneOf({ options }: Message, distribution: Distribution): Milestone {
  if (options.receipt) return 'finished';
  if (distribution === 'unicast') return 'sent';
  const target = options.to ?? (distribution === 'emit' ? options.node : undefined);
  return target === undefined ? 'sent' : 'received';
}

/**
 * Makes a promise only for a message that has to wait. A failure is always reported on a later turn
 * of the event loop, so a message that fails always has a promise to reject.
 */
class LazyPromise implements OneWayObserver {
  #hasReached = false;
  #settle: ((error: KinoError | undefined) => void) | undefined;

  constructor(private readonly span: Span | undefined) {}

  promise(): Promise<void> {
    if (this.#hasReached) return SENT;
    const outcome = new Promise<void>((resolve, reject) => {
      this.#settle = (error) => (error ? reject(error) : resolve());
    });
    outcome.catch(ignore);
    return outcome;
  }

  reached(error: KinoError | undefined): void {
    this.#hasReached = true;
    this.span?.end(error);
    this.#settle?.(error);
  }
}
