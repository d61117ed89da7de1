import type { ArgumentsHost } from '@nestjs/common';
import { BaseRpcExceptionFilter } from '@nestjs/microservices';
import type { Deserializer, Serializer } from '@nestjs/microservices';
import { isObservable, NEVER, of, type Observable } from 'rxjs';
import type { Gate } from '../../core/actors/gate.js';
import type { Execution, Handler, JobControl } from '../../core/actors/handler.js';
import { Producer, type HiddenMethod } from '../../core/actors/producer.js';
import type { Metadata } from '../../core/message/call-options.js';
import { KinoError } from '../../core/message/kino-error.js';
import { badMessage } from '../../core/message/payload.js';
import { patternOf } from '../../core/message/route.js';
import type { HandlerOptions } from '../../node/message-options.js';
import { PipePlan } from '../classes/around-pipes.js';
import type { Binding } from './binding.js';
import { KinoContext, type Invocation } from './kino-context.js';
import { MethodWatch } from './method-watch.js';
import { getHandlerObservableNotifier } from './nest-internals.js';
import { failingOnceCaught } from './past-filters.js';
import { restored } from './past-interceptors.js';

/** The members of Nest's `Server` through which an app wraps each handler. They can change at any time. */
export interface ProcessingHooks {
  readonly transportId: symbol;
  onProcessingStartHook(
    transportId: symbol,
    context: KinoContext,
    run: () => Promise<void>,
  ): unknown;
  onProcessingEndHook?(transportId: symbol, context: KinoContext): void;
}

/** What a `ServerKino` lends to its handlers. A handler that no server runs has no interceptors. */
export interface HandlerHooks {
  readonly serializer?: Serializer | undefined;
  readonly deserializer?: Deserializer | undefined;
  readonly server?: ProcessingHooks;
  /** Whether the node has `context.outgoing`, which must run in the async context of the method. */
  readonly hasOutgoing?: boolean;
}

/** A method as Nest gives it to a server. */
export interface BoundMethod extends Binding, HandlerHooks {
  /** The method, inside whatever guards, pipes, interceptors and filters it has. */
  pipeline(data: unknown, context: KinoContext): Promise<unknown>;
  /** Its exception filters alone. */
  readonly filters?:
    ((error: unknown, data: unknown, context: KinoContext) => Promise<unknown>) | undefined;
}

/** A request in the terms of Nest's packets. A custom deserializer may supply any of it. */
interface RequestPacket {
  readonly id?: unknown;
  readonly data?: unknown;
  readonly metadata?: Metadata;
}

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
  readonly runsAppCode: boolean;
  readonly #bound: BoundMethod;
  readonly #args: [pattern: string];

  constructor(bound: BoundMethod) {
    this.route = bound.route;
    this.kind = bound.kind;
    this.options = bound.options;
    this.method = bound.method;
    this.gates = bound.gates;
    this.runsAppCode = bound.method !== undefined;
    this.#args = [patternOf(bound.route)];
    // Typed messages do not pass an app's serializers.
    this.#bound =
      bound.kind === 'typed' ? { ...bound, serializer: undefined, deserializer: undefined } : bound;
  }

  prepare(job: JobControl): Execution {
    const { route } = job.envelope;
    return new MethodExecution(
      job,
      this.#bound,
      route === this.route ? this.#args : [patternOf(route)],
    );
  }
}

/** One run of a controller's method: it decodes the request, calls Nest, and passes on the result. */
class MethodExecution implements Execution, Invocation {
  data: unknown;
  original: unknown;
  pipePlan: PipePlan | undefined;
  caught: Invocation['caught'];
  metadata: Metadata | undefined;
  returned: unknown[] | undefined;
  readonly serializer: Execution['serializer'];
  readonly #bound: BoundMethod;
  readonly #context: KinoContext;
  #packetId: unknown;
  #hasCalledNest = false;
  #producer: Producer | undefined;

  constructor(
    readonly job: JobControl,
    bound: BoundMethod,
    args: [pattern: string],
  ) {
    const { serializer } = (this.#bound = bound);
    this.#context = new KinoContext(this, args);
    this.serializer = serializer && {
      serialize: (packet) => {
        const result = serializer.serialize({ ...packet, id: this.#packetId ?? job.messageId });
        // A promise cannot be sent, which fails the call. Its rejection must not end the process too.
        if (result instanceof Promise) result.catch(() => {});
        return result;
      },
    };
  }

  get isObserving(): boolean {
    return this.#producer?.isObserving ?? false;
  }

  start(): void {
    const { job } = this;
    const { messageClass, deserializer, route } = this.#bound;
    let data: unknown;
    try {
      data = job.decode();
      this.pipePlan = messageClass && new PipePlan(messageClass, data);
      if (this.pipePlan?.isAtRisk) this.original = job.decode();
    } catch (error) {
      return job.reject(error instanceof KinoError ? error : badMessage('decode', route, error));
    }
    if (deserializer) {
      this.#deserialize(deserializer, data)
        .then((packet) => this.#call(Object(packet)))
        .catch((error) => this.#fail(error));
    } else this.#call(job.envelope.payload.isPacket ? Object(data) : { data });
  }

  interrupt(): void {
    this.#producer?.interrupt();
  }

  get endHook(): (() => unknown) | undefined {
    const { server } = this.#bound;
    if (!this.#hasCalledNest || !server?.onProcessingEndHook) return undefined;
    return () => server.onProcessingEndHook?.(server.transportId, this.#context);
  }

  explain(error: unknown): unknown {
    return explainError(error);
  }

  /** An `AsyncIterable` has thrown, after Nest's pipeline had ended. Its filters get the error now. */
  recover(error: unknown): void {
    const { filters } = this.#bound;
    this.caught = { error };
    const filtering = async (): Promise<unknown> =>
      filters ? filters(error, this.data, this.#context) : Promise.reject(error);
    filtering()
      .then(
        (answer) => this.#takeFiltered(answer),
        (produced) =>
          produced === error || produced instanceof Error
            ? this.#fail(produced)
            : this.job.fail(produced),
      )
      .catch((thrown) => this.#fail(thrown));
  }

  async #deserialize(deserializer: Deserializer, data: unknown): Promise<unknown> {
    const { payload, replyTo, route, metadata } = this.job.envelope;
    if (payload.isPacket) return deserializer.deserialize(data);
    return deserializer.deserialize({
      pattern: patternOf(route),
      data,
      ...(replyTo && { id: this.job.messageId }),
      ...(metadata && { metadata: JSON.parse(metadata) }),
    });
  }

  #call({ id, data, metadata }: RequestPacket): void {
    const { server } = this.#bound;
    const { job } = this;
    const context = this.#context;
    this.#packetId = id;
    this.data = data;
    this.metadata = metadata;
    this.#hasCalledNest = true;
    // The pipeline rejects only when an exception filter has itself thrown.
    const fail = (error: unknown): void => this.#fail(error);
    const take = (result: unknown): void => {
      try {
        this.#take(result);
      } catch (error) {
        this.#fail(error);
      }
    };
    let running: Promise<void> | undefined;
    const run = (): Promise<void> =>
      (running = Promise.resolve(this.#bound.pipeline(data, context)).then(take, fail));
    // Once the method runs, only its own end may free its slot.
    const failHook = (error: unknown): void =>
      running && job.isAtWork ? job.threw(job.explain(error)) : fail(error);
    try {
      const started = server
        ? server.onProcessingStartHook(server.transportId, context, run)
        : run();
      if (started !== running && started instanceof Promise) started.catch(failHook);
    } catch (error) {
      failHook(error);
    }
  }

  #take(result: unknown): void {
    const { job } = this;
    if (this.caught) return this.#takeFiltered(result);
    const isObject = typeof result === 'object' && result !== null;
    // One plain value is by far the commonest result, and it needs no producer.
    if (!isObject || !('subscribe' in result || Symbol.asyncIterator in result)) {
      job.output(result, 'last');
      return job.complete();
    }
    const producer = (this.#producer = new Producer(job, this));
    if (!isObservable(result)) return producer.follow(result);
    const results = this.#bound.messageClass ? restored(this, result) : result;
    this.#subscribe(producer, failingOnceCaught(this, results));
  }

  /** Takes what an exception filter has returned. */
  #takeFiltered(answer: unknown): void {
    const answers = isObservable(answer) ? answer : of(answer);
    (this.#producer = new Producer(this.job, this)).follow(failingOnceCaught(this, answers));
  }

  /** `result` is the handler's own Observable or that of its interceptors, which look alike. */
  #subscribe(producer: Producer, result: Observable<unknown>): void {
    const { job } = this;
    const { server, wrapper, hasOutgoing } = this.#bound;
    if (!server) return producer.follow(result);
    // A `MethodWatch` turns on `AsyncLocalStorage`, which before Node 24 slows every promise of the
    // process. So a job with no gate and no key goes without one, if Nest can say when to
    // unsubscribe.
    const needsWatch = job.isExclusive || hasOutgoing || !getHandlerObservableNotifier;
    if (!wrapper || !needsWatch) return producer.follow(result, this.#unwatchedMethod());
    const watch = new MethodWatch(job, this.#context, wrapper);
    watch.during(() => producer.follow(result, watch));
  }

  /** What can be known of a method without watching it. In doubt, the job keeps its slot. */
  #unwatchedMethod(): HiddenMethod | undefined {
    if (getHandlerObservableNotifier) {
      const whenStoppable = getHandlerObservableNotifier(this.#context);
      return whenStoppable && { whenStoppable };
    }
    const { envelope, isExclusive } = this.job;
    return envelope.replyTo?.callback.wants === 'stream' && !isExclusive
      ? undefined
      : { whenStoppable: NEVER };
  }

  #fail(error: unknown): void {
    this.job.fail(this.job.explain(error));
  }
}
