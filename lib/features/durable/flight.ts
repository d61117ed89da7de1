import { inspect } from 'node:util';
import type { Call, CallObserver } from '../../core/calls/call.js';
import { Audience, type Callback, type Reply } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import type { Outcome, Setback } from '../../core/message/outcome.js';
import type { NodeApi } from '../../node/node-api.js';
import { countsAsAttempt } from './attempts.js';
import type { Copy } from './copy.js';
import type { Lane } from './lane.js';
import type { Taker } from './replicas.js';
import { envelopeOf, headersOf } from './stored-message.js';

const NONE: readonly never[] = [];

/** What the flights of one round share. */
export interface Sender {
  readonly node: NodeApi;
  readonly callback: Callback;
  onEnd(flight: Flight): void;
}

/** One attempt at a copy: a call that waits for a receipt, for each route of one replica that takes it. */
export class Flight {
  /** The routes that have finished the message. */
  had: readonly string[] = NONE;
  /** Of the calls that did not succeed, the one that says most about the message. */
  setback: Outcome | undefined;
  #calls: readonly Call[] = NONE;
  readonly #crashes: number | null;
  /** Its number among those that its replica was sent, if nothing else was in flight there. */
  readonly #aloneAs: number | undefined;
  #unended: number;

  /** It takes its room at once, and goes when it is started. `copy` is replaced if its courier reads it anew. */
  constructor(
    readonly sender: Sender,
    public copy: Copy,
    readonly taker: Taker,
    now: number,
  ) {
    const { replica, lanes } = taker;
    this.#crashes = copy.trail.crashes;
    this.#unended = lanes.length;
    replica.took(this.#crashes, now);
    this.#aloneAs = replica.inFlight === 1 ? replica.sent : undefined;
    for (const lane of lanes) lane.took(copy.size, now);
  }

  get isOver(): boolean {
    return this.#unended === 0;
  }

  /** Whether its replica has had no other message of this courier's meanwhile. */
  get wasAlone(): boolean {
    return this.#aloneAs === this.taker.replica.sent;
  }

  start(): void {
    const { copy, taker } = this;
    const { node, callback } = this.sender;
    const stored = this.#crashes ? { ...callback, crashes: this.#crashes } : callback;
    const message = copy.stored;
    const envelope = envelopeOf(message, headersOf(message), taker.version);
    const audience = copy.address.isUnicast ? Audience.One : Audience.Service;
    const attempt = copy.trail.attempts + 1;
    this.#calls = taker.lanes.map((lane) => {
      const forwarding = { envelope, destination: lane.destination(audience), attempt, stored };
      return node.messenger.forward(forwarding, new Receipt(this, lane));
    });
  }

  /** Returns the room of a flight that was never started. */
  abandon(): void {
    const error = new KinoError('CANCELLED', 'The message was not sent.');
    for (const lane of this.taker.lanes)
      this.callEnded(lane, { kind: 'notStarted', step: { route: lane.route, hops: 0 }, error });
  }

  /** A listener drops the message if it has not started on it. Nothing more is heard of the flight. */
  cancel(): void {
    for (const call of this.#calls) call.cancel();
  }

  callEnded(lane: Lane, outcome: Outcome): void {
    const how = !outcome.error ? 'succeeded' : countsAsAttempt(outcome) ? 'failed' : 'refused';
    lane.ended(this.copy.size, how, this.sender.node.runtime.clock.now());
    if (how === 'succeeded')
      this.had = this.had.length > 0 ? [...this.had, lane.route] : [lane.route];
    else if (how === 'failed' || !this.setback) this.setback = outcome;
    if (--this.#unended > 0) return;
    // A flight is kept until it is recorded, and its calls hold the payload.
    this.#calls = NONE;
    this.taker.replica.ended(this.#crashes);
    this.sender.onEnd(this);
  }
}

/** Hears once how a call for a receipt ends. */
class Receipt implements CallObserver {
  constructor(
    private readonly flight: Flight,
    private readonly lane: Lane,
  ) {}

  failed(_: KinoError, setback: Setback): void {
    this.flight.callEnded(this.lane, setback);
  }

  /** Success has no reply. This is a handler's failure, in a packet of the listener's own serializer. */
  value(details: unknown, _: Reply, { copy }: Call): void {
    const message = `The handler failed: ${inspect(details, { breakLength: Infinity })}`;
    const error = new KinoError('HANDLER_FAILED', message, { details, mayHaveRun: true });
    this.flight.callEnded(this.lane, { kind: 'failed', step: copy!.envelope, error });
  }

  finished(call: Call, outcome: Outcome): void {
    call.succeed();
    this.flight.callEnded(this.lane, outcome);
  }
}
