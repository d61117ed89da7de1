import type { ArgumentsHost } from '@nestjs/common';
import { BaseRpcExceptionFilter } from '@nestjs/microservices';
import type { Deserializer, Serializer } from '@nestjs/microservices';
import { isObservable, NEVER, type Observable } from 'rxjs';
import { follow, type HiddenMethod } from '../actors/follow.js';
import type { Gate } from '../actors/gate.js';
import { ReceivedPacket, type Handler, type HandlerOptions } from '../actors/handler.js';
import type { Job } from '../actors/job.js';
import { prepareForPipes } from '../message/around-pipes.js';
import { KinoError } from '../message/kino-error.js';
import type { MessageClass } from '../message/message-class.js';
import { badMessage } from '../message/payload.js';
import { patternOf } from '../message/route.js';
import type { Binding } from './binding.js';
import type { Method } from './inherit-metadata.js';
import { KinoContext } from './kino-context.js';
import { MethodWatch } from './method-watch.js';
import { getHandlerObservableNotifier } from './nest-internals.js';
import { restored } from './past-interceptors.js';

/** What a `ServerKino` lends to its handlers. */
export interface HandlerHooks {
  readonly serializer: Serializer | undefined;
  readonly deserializer: Deserializer | undefined;
  start(context: KinoContext, run: () => Promise<void>): unknown;
  end(context: KinoContext): void;
}

/** For a handler that no server runs, and that therefore has no interceptors. */
export const NO_HOOKS: HandlerHooks = {
  serializer: undefined,
  deserializer: undefined,
  start: (_, run) => run(),
  end: () => {},
};

/** The method, inside whatever guards, pipes, interceptors and filters it has. */
type Pipeline = (data: unknown, context: KinoContext) => Promise<unknown>;
/** Its exception filters alone. */
type Filters = (error: unknown, data: unknown, context: KinoContext) => Promise<unknown>;

const defaultFilter = new BaseRpcExceptionFilter();

/** What Nest's default filter makes of an error. It logs one that is no `RpcException`. */
export function explainError(error: unknown): unknown {
  let details: unknown;
  defaultFilter.catch(error, undefined as unknown as ArgumentsHost).subscribe({
    error: (produced) => (details = produced),
  });
  return details;
}

/** Runs a controller's method on each job. */
export class ControllerHandler implements Handler {
  readonly route: string;
  readonly kind: Handler['kind'];
  readonly options: HandlerOptions;
  readonly method: Handler['method'];
  readonly gates: readonly Gate[];
  readonly serialize: Handler['serialize'];
  readonly explain = explainError;
  readonly #pipeline: Pipeline;
  readonly #args: [pattern: string];
  readonly #filters: Filters;
  readonly #hooks: HandlerHooks;
  readonly #messageClass: MessageClass | undefined;
  readonly #wrapper: Method | undefined;
  readonly #deserializer: Deserializer | undefined;

  constructor(binding: Binding & { pipeline: Pipeline; filters?: Filters }, hooks: HandlerHooks) {
    const { route, kind, options, gates, messageClass, pipeline } = binding;
    this.#messageClass = messageClass;
    this.route = route;
    this.#args = [patternOf(route)];
    this.kind = kind;
    this.options = options;
    this.method = binding.method;
    this.gates = gates;
    this.#pipeline = pipeline;
    this.#filters = binding.filters ?? ((error) => Promise.reject(error));
    this.#hooks = hooks;
    this.#wrapper = binding.wrapper;
    const { serializer, deserializer } = kind === 'typed' ? NO_HOOKS : hooks;
    this.serialize =
      serializer &&
      ((packet, job) => serializer.serialize({ ...packet, id: job.received?.id ?? job.messageId }));
    this.#deserializer = deserializer;
  }

  run(job: Job): void {
    let data: unknown;
    let original: unknown;
    try {
      data = job.decode();
      if (this.#messageClass && prepareForPipes(this.#messageClass, data)) original = job.decode();
    } catch (error) {
      return job.reject(
        error instanceof KinoError ? error : badMessage('decode', this.route, error),
      );
    }
    if (!this.#deserializer)
      return this.#start(
        job,
        new ReceivedPacket(job.envelope.payload.isPacket ? Object(data) : { data }, original),
      );
    this.#deserialize(job, data).then(
      (packet) => this.#start(job, new ReceivedPacket(Object(packet))),
      (error) => job.fail(explainError(error)),
    );
  }

  recover(job: Job, error: unknown): void {
    this.#filters(error, job.received?.data, job.context as KinoContext).then(
      (answer) => follow(job, answer),
      (produced) =>
        job.fail(
          produced === error || produced instanceof Error ? explainError(produced) : produced,
        ),
    );
  }

  settled(job: Job): void {
    try {
      if (job.context) this.#hooks.end(job.context as KinoContext);
    } catch (error) {
      explainError(error);
    }
  }

  async #deserialize(job: Job, data: unknown): Promise<unknown> {
    const { payload, call, route, metadata } = job.envelope;
    if (payload.isPacket) return this.#deserializer!.deserialize(data);
    return this.#deserializer!.deserialize({
      pattern: patternOf(route),
      data,
      ...(call && { id: job.messageId }),
      ...(metadata && { metadata: JSON.parse(metadata) }),
    });
  }

  #start(job: Job, packet: ReceivedPacket): void {
    job.received = packet;
    const { route } = job.envelope;
    const context = (job.context = new KinoContext(
      job,
      route === this.route ? this.#args : [patternOf(route)],
    ));
    // The pipeline rejects only when an exception filter has itself thrown.
    const fail = (error: unknown): void => job.fail(explainError(error));
    const take = (result: unknown): void => {
      if (!isObservable(result)) return follow(job, result);
      this.#subscribe(job, this.#messageClass ? restored(job, result) : result);
    };
    let running: Promise<void> | undefined;
    try {
      const started = this.#hooks.start(
        context,
        () => (running = Promise.resolve(this.#pipeline(packet.data, context)).then(take, fail)),
      );
      if (started !== running && started instanceof Promise) started.catch(fail);
    } catch (error) {
      fail(error);
    }
  }

  /** `result` is the handler's own Observable or that of its interceptors, which look alike. */
  #subscribe(job: Job, result: Observable<unknown>): void {
    if (this.#hooks === NO_HOOKS) return follow(job, result);
    // A watch turns on `AsyncLocalStorage`, which before Node 24 slows every promise of the process.
    // So a job that excludes no other goes without one, if Nest can say when to unsubscribe.
    const needsWatch = job.exclusions.length > 0 || !getHandlerObservableNotifier;
    if (!this.#wrapper || !needsWatch) return follow(job, result, unwatchedMethodOf(job));
    const watch = new MethodWatch(job, this.#wrapper);
    watch.during(() => follow(job, result, watch));
  }
}

/** What can be known of a method without watching it. In doubt, the job keeps its slot. */
function unwatchedMethodOf(job: Job): HiddenMethod | undefined {
  if (getHandlerObservableNotifier) {
    const whenStoppable = getHandlerObservableNotifier(job.context);
    return whenStoppable && { whenStoppable };
  }
  const isStream = job.envelope.call?.callback.wants === 'stream';
  return isStream && job.exclusions.length === 0 ? undefined : { whenStoppable: NEVER };
}
