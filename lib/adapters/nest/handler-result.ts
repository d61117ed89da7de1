import type { Observable } from 'rxjs';
import type { DeclaresReply } from '../../core/message/declared-reply.js';
import type { ActorResult } from '../../node/actor-result.js';

/*
 * These types compare what a handler returns with what its message declares. Each `Wrong...` type is
 * the part of a result that does not fit, so it is `never` for a correct handler.
 */

/** Accepts a method only if it takes a `T`, and returns what `T` declares. */
export type DeclaredHandlerDecorator<T> = <
  Handler extends (message: T, ...others: never[]) => unknown,
>(
  target: object,
  key: string | symbol,
  descriptor: TypedPropertyDescriptor<Handler> & ResultCheck<T, Awaited<ReturnType<Handler>>>,
) => void;

/** A method that returns `any` is not checked. */
type ResultCheck<Message, Result> = 0 extends 1 & Result
  ? unknown
  : Message extends DeclaresReply<unknown, 'flow'>
    ? RefusalIf<WrongFlowResult<Result>, 'a message, an ActorResult, or a list of those'>
    : Message extends DeclaresReply<infer Reply, 'value'>
      ? RefusalIf<WrongValueResult<Result, Reply>, Reply>
      : unknown;

/** No method has these properties, so the compiler refuses it and prints them. */
type RefusalIf<Wrong, Right> = [Wrong] extends [never]
  ? unknown
  : { 'the handler must return': Right; 'but it returns': Wrong };

type Several<Item> = Observable<Item> | AsyncIterable<Item>;
type Known<Item> = 0 extends 1 & Item ? never : Item;
type Gap = undefined | null | false | 0 | '';

/**
 * An `ActorResult` gives the caller no value. So it fits beside the values of a stream, and alone only
 * if the reply may be `undefined`.
 */
type WrongValueResult<Result, Reply> =
  Result extends Several<infer Item>
    ? Exclude<Known<Item>, Reply | ActorResult>
    : Result extends ActorResult | readonly ActorResult[] | void
      ? undefined extends Reply
        ? never
        : Exclude<Result, Reply>
      : Exclude<Result, Reply>;

/** Any message may be the next step, so only what cannot be a message is wrong. */
type WrongFlowResult<Result> =
  Result extends Several<infer Item> ? WrongSteps<Exclude<Known<Item>, Gap>> : WrongSteps<Result>;

type WrongSteps<Steps> = Steps extends readonly (infer Step)[]
  ? WrongStep<Exclude<Known<Step>, Gap>>
  : WrongStep<Steps>;

/** The type of an object literal fits a `Record` without an index signature, and a class's does not. */
type WrongStep<Step> = Step extends PromiseLike<unknown> | ((...args: never[]) => unknown)
  ? Step
  : Step extends Record<string, unknown>
    ? string extends keyof Step
      ? never
      : Step
    : Exclude<Step, object>;
