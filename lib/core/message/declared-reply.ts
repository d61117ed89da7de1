import { refuse } from '../runtime/checks.js';
import { routeOfClass, type MessageClass } from './message-class.js';

/** `flow` is a message that some step of the flow produces, and `value` is the handler's own value. */
export type ReplyKind = 'flow' | 'value';

/** A message whose class extends `Expects(...)` or `Returns<T>()`. */
export declare abstract class DeclaresReply<Reply = unknown, Kind extends ReplyKind = ReplyKind> {
  // This is a method of a class so that `MessageFields` and a spread both leave it out. Its key is a
  // string because a symbol would differ between this package's ESM and CommonJS types.
  /** Only the compiler sees this. It does not exist at run time. */
  '~reply'(): { reply: Reply; kind: Kind };
}

/** An instance of a message class that declares no reply. An object literal with fields is not one. */
export type UndeclaredMessage = object & { '~reply'?: never };

/** The reply that a message declares, or else `unknown`. A message of type `any` stays unchecked. */
export type ReplyOf<Message> = 0 extends 1 & Message
  ? Message
  : Message extends DeclaresReply<infer Reply>
    ? Reply
    : unknown;

/** What `Expects(...)` and `Returns<T>()` give a message class to extend. */
export interface DeclaringClass<Reply, Kind extends ReplyKind> {
  new (): DeclaresReply<Reply, Kind>;
  /** The same declaration on top of `base`, for a message class that needs a base class too. */
  withBase<Base extends abstract new (...args: never[]) => object>(
    base: Base,
  ): Omit<Base, 'prototype' | 'withBase'> &
    (abstract new (
      ...args: ConstructorParameters<Base>
    ) => InstanceType<Base> & DeclaresReply<Reply, Kind>);
}

type Replies = readonly [MessageClass, ...MessageClass[]];
type ReplyLookup = () => readonly MessageClass[] | undefined;

/** The key of a static member, so that subclasses inherit it and instances do not have it. */
const EXPECTED = Symbol('expected replies');

// This overload must come first, or the compiler no longer sees the function's list as a tuple.
/**
 * Declares the messages that end this message's flow, where their classes are defined later or
 * imported in a circle: `Expects(() => [Receipt, Declined])`.
 */
export function Expects<const Classes extends Replies>(
  replies: () => Classes,
): DeclaringClass<InstanceType<Classes[number]>, 'flow'>;
/**
 * Declares the messages that end this message's flow, so that a request needs no `expect`:
 * `class PlaceOrder extends Expects(Receipt, Declined) {}`.
 */
export function Expects<const Classes extends Replies>(
  ...replies: Classes
): DeclaringClass<InstanceType<Classes[number]>, 'flow'>;
export function Expects(...given: unknown[]): unknown {
  const [first] = given;
  // An arrow function has no prototype, which tells it from a class.
  const isDeferred = given.length === 1 && typeof first === 'function' && !first.prototype;
  let replies = isDeferred ? undefined : checkReplies(given);
  return declaring(() => (replies ??= checkReplies((first as () => unknown)())));
}

/**
 * Declares what this message's handler returns: `class GetTotal extends Returns<number>() {}`. The
 * compiler holds both callers and handlers to it. Nothing is checked at run time.
 */
export function Returns<Reply>(): DeclaringClass<Reply, 'value'> {
  return declaring(() => undefined) as DeclaringClass<Reply, 'value'>;
}

/** The classes that a message's class `Expects`, if it does. */
export function declaredReplies(message: unknown): readonly MessageClass[] | undefined {
  if (typeof message !== 'object' || message === null) return undefined;
  const lookup: ReplyLookup | undefined = Object.getPrototypeOf(message)?.constructor?.[EXPECTED];
  return lookup?.();
}

function declaring(lookup: ReplyLookup): unknown {
  // oxlint-disable-next-line typescript/no-extraneous-class -- It exists to be extended.
  return class {
    static readonly [EXPECTED] = lookup;

    static withBase(base: new () => object): unknown {
      if (typeof base !== 'function' || !base.prototype) refuse('withBase', 'a class', base);
      return class extends base {
        static readonly [EXPECTED] = lookup;
      };
    }
  };
}

function checkReplies(replies: unknown): readonly MessageClass[] {
  if (!Array.isArray(replies) || replies.length === 0) {
    refuse('Expects', 'given one or more message classes', replies);
  }
  if (replies.includes(undefined)) {
    throw new TypeError(
      'Expects was given undefined in place of a class. If two files import each other, ' +
        'name the classes in an arrow function: Expects(() => [Receipt]).',
    );
  }
  for (const reply of replies) routeOfClass(reply);
  return replies;
}
