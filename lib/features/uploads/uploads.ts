import type { JobControl } from '../../core/actors/handler.js';
import { Call } from '../../core/calls/call.js';
import { Reader } from '../../core/link/bytes.js';
import { Link } from '../../core/link/link.js';
import { readPayload, RecordType } from '../../core/link/records.js';
import type { Message } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { quoted } from '../../core/message/route.js';
import type { Core, NodePlugin } from '../../core/plugin.js';
import { satisfying } from '../../core/runtime/checks.js';
import { BodyReader } from './body-reader.js';
import { BodyWriter, claim } from './body-writer.js';

export interface BodyOption {
  /** For requests: a `Readable` or any `AsyncIterable`, which the handler reads as `ctx.body`. */
  body?: AsyncIterable<unknown>;
}

export const BODY_CHECKS = {
  body: satisfying<AsyncIterable<unknown>>(
    'a Readable or an AsyncIterable',
    (value) => Symbol.asyncIterator in Object(value),
  ),
};

const readers = new WeakMap<object, BodyReader>();

/** The body that a job's caller has given, if any. */
export function bodyOf(job: object): BodyReader | undefined {
  return readers.get(job);
}

/** Lets a request bring a body, which flows only as fast as its handler reads. */
export class Uploads implements NodePlugin {
  readonly feature = 'body';
  readonly #writers = new Map<Call, BodyWriter>();

  constructor(private readonly core: Core) {}

  get isBusy(): boolean {
    return this.#writers.size > 0;
  }

  oneWayStarting({ options }: Message): void {
    if ((options as BodyOption).body)
      throw new TypeError('"body" needs a reply to wait for: use request() or send().');
  }

  /** An upload takes as long as it takes, so by default only its pauses are timed. */
  callStarting(call: Call, message: Message): Message | undefined {
    const { body } = message.options as BodyOption;
    if (!body) return undefined;
    const { timeoutMs } = message.options;
    this.#upload(call, body, timeoutMs === undefined ? this.core.limits.timeoutMs : Infinity);
    const options = { ...message.options, timeoutMs: timeoutMs ?? Infinity };
    return { ...message, options, hasBody: true };
  }

  callForwarding(call: Call, job: object): void {
    const body = bodyOf(job);
    if (body) this.#upload(call, body, Infinity);
  }

  callEnded(call: Call): void {
    if (!this.isBusy) return;
    this.#writers.get(call)?.stop();
    this.#writers.delete(call);
  }

  jobQueued(job: JobControl): void {
    if (job.envelope.hasBody) readers.set(job, new BodyReader(this.core, job));
  }

  jobAborted(job: JobControl, reason: KinoError): void {
    bodyOf(job)?.cut(reason);
  }

  handlerEnded(job: JobControl): void {
    bodyOf(job)?.cut(new KinoError('CANCELLED', 'The handler has ended, and its body with it.'));
  }

  readRecord(type: number, input: Reader, link: Link): boolean {
    const { calls, inbox, limits } = this.core;
    if (type === RecordType.Want) {
      const [call, values, bytes] = [calls.get(input.number()), input.number(), input.number()];
      if (call?.copy?.link === link) this.#writers.get(call)?.wanted(values, bytes);
    } else if (type === RecordType.Chunk) {
      const job = inbox.jobOf(link, input.number());
      const chunk = input.number() ? readPayload(input, limits.maxMessageBytes) : undefined;
      if (job) bodyOf(job)?.arrived(chunk);
    }
    return type === RecordType.Want || type === RecordType.Chunk;
  }

  #upload(call: Call, body: AsyncIterable<unknown>, patienceMs: number): void {
    if (claim(body)) this.#writers.set(call, new BodyWriter(this.core, call, body, patienceMs));
    else call.giveUp('BAD_MESSAGE', `The body for ${quoted(call.route)} has been read already.`);
  }
}
