import type { Audience, Callback, Envelope } from '../message/envelope.js';
import type { Access } from './access.js';
import type { Policy } from './policy.js';

/**
 * All that the policy's answer depends on, of the last message that has passed on one channel. Most of a
 * channel's messages are alike in that, and comparing is much quicker than asking again.
 */
export class Clearance {
  readonly #policy: Policy | undefined;
  readonly #route: string;
  readonly #callback: Callback | undefined;
  readonly #origin: Envelope['origin'];

  constructor(
    { policy }: Access,
    { route, replyTo, origin }: Envelope,
    private readonly audience: Audience,
  ) {
    this.#policy = policy;
    this.#route = route;
    this.#callback = replyTo?.callback;
    this.#origin = origin;
  }

  /** A signed message, and one that carries any, is always checked. So is each in an audit, which counts them. */
  static of(access: Access, envelope: Envelope, audience: Audience): Clearance | undefined {
    return access.enforces && isPlain(envelope)
      ? new Clearance(access, envelope, audience)
      : undefined;
  }

  covers({ policy }: Access, envelope: Envelope, audience: Audience): boolean {
    const { route, replyTo, origin } = envelope;
    return (
      policy === this.#policy &&
      audience === this.audience &&
      replyTo?.callback === this.#callback &&
      route === this.#route &&
      origin?.id === this.#origin?.id &&
      origin?.service === this.#origin?.service &&
      isPlain(envelope)
    );
  }
}

function isPlain({ undo, warrant }: Envelope): boolean {
  return !undo && !warrant;
}
