import { ActorResult, type ActorOutput } from '../message/actor-result.js';
import type { Call, Envelope } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { isMessage, routeOfMessage } from '../message/message-class.js';
import { patternOf, quoted, routeName } from '../message/route.js';
import type { MailingSender } from '../router/mailing.js';
import type { Post } from '../router/post.js';
import type { Job } from './job.js';
import type { Responder } from './responder.js';

/** The messages in what a handler yielded, if it is not a reply or a value to ignore. */
export function outputsOf(value: unknown, job: Job): readonly ActorOutput[] | undefined {
  if (value instanceof ActorResult) return value.outputs;
  const { call } = job.envelope;
  if (job.handler.kind !== 'typed' || call?.callback.expect.length === 0) return undefined;
  const messages = [value].flat();
  const isOutput = (item: unknown): item is object =>
    isMessage(item) || item instanceof ActorResult;
  return messages.length > 0 && messages.every(isOutput)
    ? ActorResult.of(...messages).outputs
    : undefined;
}

/** Sends a job's outputs on: to the caller if it expects them, and else to their handlers. */
export class FlowStep {
  /** Whether a later step has the caller's callback, and so the duty to answer. */
  hasPassedCallOn = false;
  readonly #job: Job;
  readonly #responder: Responder;
  readonly #post: Post;
  #waiting = 0;

  constructor(job: Job, responder: Responder) {
    this.#job = job;
    this.#responder = responder;
    this.#post = job.delivery.inbox.post;
  }

  /** Whether an output has yet to be given to its channel. That keeps the input unfinished. */
  get isWaiting(): boolean {
    return this.#waiting > 0;
  }

  send(outputs: readonly ActorOutput[], isLast: boolean): void {
    const { call, hops } = this.#job.envelope;
    const expect = call?.callback.expect ?? [];
    const unicasts = outputs.filter(({ distribution }) => distribution === 'unicast');
    const answers = unicasts.filter(({ message }) => expect.includes(routeOfMessage(message)));
    const mismatch = answers.length === 0 ? unicasts.find(isOtherVersionOf(expect)) : undefined;
    const onward = outputs.filter(
      (output) => !answers.includes(output) && (output !== mismatch || this.#hasHandler(output)),
    );

    // Once the caller has its answer, the rest of the flow goes on as one-way messages.
    let nextCall: Call | undefined;
    if (call && expect.length > 0 && answers.length === 0 && !mismatch) {
      const isFork = !isLast || this.hasPassedCallOn || unicasts.length > 1;
      nextCall = isFork ? { ...call, forked: true } : call;
    }

    let envelopes: Envelope[];
    try {
      // All or none, so that one message that cannot be encoded does not leave a step half taken.
      envelopes = onward.map((output) => this.#seal(output, nextCall));
    } catch (error) {
      if (call) this.#responder.report(error as KinoError, hops + 1, undefined);
      else this.#post.deadLetter(error as KinoError, this.#job.envelope);
      return;
    }
    for (const [index, envelope] of envelopes.entries()) {
      const { distribution, options } = onward[index]!;
      this.hasPassedCallOn ||= envelope.call !== undefined;
      this.#waiting++;
      const sender = this.#senderFor(
        distribution === 'unicast' && call !== undefined && answers.length === 0,
      );
      this.#post.mail({ envelope, distribution, options, sender });
    }
    if (answers[0]) this.#responder.answer(answers[0].message, true);
    else if (mismatch) this.#responder.fail(wrongVersion(mismatch, expect), true);
  }

  #seal({ message, distribution, options }: ActorOutput, call: Call | undefined): Envelope {
    const { envelope, correlationId } = this.#job;
    return this.#post.seal(
      { route: routeOfMessage(message), value: message, options },
      options.timeoutMs ?? Infinity,
      distribution === 'unicast' ? call : undefined,
      { hops: envelope.hops, metadata: envelope.metadata, correlationId },
    );
  }

  #senderFor(concernsCaller: boolean): MailingSender {
    return {
      sent: () => {
        this.#waiting--;
        this.#job.advance();
      },
      failed: (error, envelope) => {
        if (concernsCaller) this.#responder.report(error, envelope.hops, envelope);
        else this.#post.deadLetter(error, envelope);
      },
    };
  }

  #hasHandler({ message }: ActorOutput): boolean {
    return this.#post.router.routes.get(routeOfMessage(message)).targets.length > 0;
  }
}

function isOtherVersionOf(expect: readonly string[]): (output: ActorOutput) => boolean {
  const identities = expect.map(patternOf);
  return ({ message }) => identities.includes(patternOf(routeOfMessage(message)));
}

function wrongVersion({ message }: ActorOutput, expect: readonly string[]): KinoError {
  const produced = routeName(routeOfMessage(message));
  return new KinoError(
    'FLOW_ENDED',
    `The flow produced "${produced}", but its caller expects another version: ${expect.map(quoted).join(' or ')}.`,
  );
}
