import type { ArgumentsHost } from '@nestjs/common';
import { BaseRpcExceptionFilter } from '@nestjs/microservices';
import type { Deserializer, MessageHandler, Serializer } from '@nestjs/microservices';
import * as rpcContextCreator from '@nestjs/microservices/context/rpc-context-creator.js';
import { isObservable, NEVER, type Observable } from 'rxjs';
import { follow } from '../actors/follow.js';
import type { Gate } from '../actors/gate.js';
import type { Handler, HandlerOptions, ReplyPacket } from '../actors/handler.js';
import type { Job } from '../actors/job.js';
import type { KinoError } from '../message/kino-error.js';
import { KinoContext } from './kino-context.js';

/** What a `ServerKino` lends to its handlers. */
export interface HandlerHooks {
  readonly serializer: Serializer | undefined;
  readonly deserializer: Deserializer | undefined;
  start(context: KinoContext, run: () => Promise<void>): unknown;
  end(context: KinoContext): void;
}

export interface ControllerBinding {
  readonly route: string;
  readonly kind: Handler['kind'];
  readonly options: HandlerOptions;
  readonly gate: Gate | undefined;
  /** The method, inside Nest's guards, pipes, interceptors and filters. */
  readonly pipeline: MessageHandler;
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

/** Recent versions of Nest tell when the Observable under its interceptors is the handler's own. */
const { getHandlerObservableNotifier: notifierOf } = { ...rpcContextCreator } as {
  getHandlerObservableNotifier?: (context: unknown) => Observable<unknown> | undefined;
};

/** Runs a controller's method on each job. */
export class ControllerHandler implements Handler {
  readonly route: string;
  readonly kind: Handler['kind'];
  readonly options: HandlerOptions;
  readonly gate: Gate | undefined;
  readonly serialize: ((packet: ReplyPacket) => unknown) | undefined;
  readonly explain = explainError;
  readonly #pipeline: MessageHandler;
  readonly #hooks: HandlerHooks;
  readonly #deserializer: Deserializer | undefined;

  constructor({ route, kind, options, gate, pipeline }: ControllerBinding, hooks: HandlerHooks) {
    this.route = route;
    this.kind = kind;
    this.options = options;
    this.gate = gate;
    this.#pipeline = pipeline;
    this.#hooks = hooks;
    const { serializer, deserializer } = kind === 'typed' ? ({} as Partial<HandlerHooks>) : hooks;
    this.serialize = serializer && ((packet) => serializer.serialize(packet));
    this.#deserializer = deserializer;
  }

  run(job: Job): void {
    let data: unknown;
    try {
      data = job.decode();
    } catch (error) {
      return job.reject(error as KinoError);
    }
    const context = (job.context = new KinoContext(job));
    KinoContext.receive(context, data);
    const fail = (error: unknown): void => job.fail(explainError(error));
    try {
      const started = this.#hooks.start(context, () => this.#invoke(job, data, context));
      if (started !== this.#invocation && started instanceof Promise) started.catch(fail);
    } catch (error) {
      fail(error);
    }
  }

  settled(job: Job): void {
    try {
      if (job.context) this.#hooks.end(job.context as KinoContext);
    } catch (error) {
      explainError(error);
    }
  }

  /** The latest promise of `#invoke`, which never rejects and so needs no handler of its own. */
  #invocation: Promise<void> | undefined;

  #invoke(job: Job, data: unknown, context: KinoContext): Promise<void> {
    const isPacket = this.#deserializer !== undefined || job.envelope.payload.isPacket;
    const result = isPacket
      ? this.#unpack(job, data, context).then((payload) => this.#pipeline(payload, context))
      : this.#pipeline(data, context);
    // The pipeline rejects only when an exception filter has itself thrown.
    return (this.#invocation = Promise.resolve(result).then(
      (value) => follow(job, value, isObservable(value) ? whenStoppable(job, context) : undefined),
      (error) => job.fail(explainError(error)),
    ));
  }

  async #unpack(job: Job, data: unknown, context: KinoContext): Promise<unknown> {
    const { payload, call } = job.envelope;
    const metadata = context.getMetadata();
    const received = payload.isPacket
      ? data
      : {
          pattern: context.getPattern(),
          data,
          ...(call && { id: job.messageId }),
          ...(metadata && { metadata }),
        };
    const packet = this.#deserializer ? await this.#deserializer.deserialize(received) : received;
    return packet?.data;
  }
}

function whenStoppable(job: Job, context: KinoContext): Observable<unknown> | undefined {
  if (notifierOf) return notifierOf(context);
  // With no way to tell, a caller that wants one value is taken to have called a plain handler.
  return job.envelope.call?.callback.streams ? undefined : NEVER;
}
