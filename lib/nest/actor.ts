import type { Type } from '@nestjs/common';
import { MetadataScanner } from '@nestjs/core';
import { PATTERN_EXTRAS_METADATA, PATTERN_METADATA } from '@nestjs/microservices/constants.js';
import { options as checkOptions, refuse, wholeNumber } from '../runtime/checks.js';
import { inheritMetadata, type Method } from './message-handler.js';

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
    // A server sees nothing of a controller but its methods' extras.
    for (const key of handlerNamesOf(prototype)) {
      const method: Method = prototype[key];
      // An inherited method is shared with other classes, which have mailboxes of their own.
      if (!Object.hasOwn(prototype, key)) {
        const value = inheritMetadata(method, function (...args) {
          return method.apply(this, args);
        });
        Object.defineProperty(prototype, key, { value, writable: true, configurable: true });
      }
      const extras = { ...Reflect.getMetadata(PATTERN_EXTRAS_METADATA, method), mailbox };
      Reflect.defineMetadata(PATTERN_EXTRAS_METADATA, extras, prototype[key]);
    }
  };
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
    .filter((key) => Reflect.hasMetadata(PATTERN_METADATA, Reflect.get(prototype!, key)));
}
