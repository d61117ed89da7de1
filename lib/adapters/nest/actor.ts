import type { Type } from '@nestjs/common';
import { MetadataScanner } from '@nestjs/core';
import { options as checkOptions, refuse, wholeNumber } from '../../core/runtime/checks.js';
import type { Method } from './inherit-metadata.js';
import { isWatchable, watchable } from './method-watch.js';
import { addExtras, isHandler } from './nest-internals.js';

export interface ActorOptions {
  /** At most this many of its handlers run at a time. `1` makes its state safe across awaits. */
  concurrency: number;
}

const MAILBOX = Symbol('mailbox');
const check = checkOptions({ concurrency: wholeNumber(1) });

/** Gives a controller, or a class for `assignActor`, one mailbox for all of its handlers. */
export function Actor(options: ActorOptions): ClassDecorator {
  const { concurrency = refuse('concurrency', 'a whole number', undefined) } = check(
    options,
    '@Actor options',
  );
  return (target) => {
    const mailbox: ActorOptions = { concurrency };
    const { prototype } = target;
    Reflect.defineMetadata(MAILBOX, mailbox, target);
    watchHandlers(prototype);
    // The mailbox goes into each method's `extras`, since Nest shows a server nothing else of a
    // controller.
    for (const key of handlerNamesOf(prototype)) addExtras(prototype[key], { mailbox });
  };
}

/**
 * Makes each handler of a class `watchable`. An inherited method is shared with other classes, which
 * have mailboxes of their own, so the class gets its own wrapper for that too.
 */
export function watchHandlers(prototype: object): void {
  for (const key of handlerNamesOf(prototype)) {
    const method: Method = Reflect.get(prototype, key);
    if (Object.hasOwn(prototype, key) && isWatchable(method)) continue;
    const value = watchable(method);
    Object.defineProperty(prototype, key, { value, writable: true, configurable: true });
  }
}

/** Gives a subclass of an actor class a mailbox of its own, over the handlers that it adds too. */
export function inheritMailbox(type: Type): void {
  const inherited = !Reflect.hasOwnMetadata(MAILBOX, type) && Reflect.getMetadata(MAILBOX, type);
  if (inherited) Actor(inherited)(type);
}

export function mailboxOf(actor: object): ActorOptions | undefined {
  return Reflect.getMetadata(MAILBOX, actor.constructor);
}

/** The methods that have a handler decorator, inherited ones included. */
export function handlerNamesOf(prototype: object | null): string[] {
  return new MetadataScanner()
    .getAllMethodNames(prototype)
    .filter((key) => isHandler(Reflect.get(prototype!, key)));
}
