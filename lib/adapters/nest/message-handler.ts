import { Ctx, MessagePattern, Payload } from '@nestjs/microservices';
import type { DeclaresReply } from '../../core/message/declared-reply.js';
import { isMessage, routeOfClass, type MessageClass } from '../../core/message/message-class.js';
import { routeName } from '../../core/message/route.js';
import { options as checkOptions } from '../../core/runtime/checks.js';
import { HANDLER_OPTION_CHECKS, type HandlerOptions } from '../../node/message-options.js';
import { reviveAfterPipes } from '../classes/around-pipes.js';
import { reviveField } from '../classes/revive.js';
import type { DeclaredHandlerDecorator } from './handler-result.js';
import { inheritMetadata, type Method } from './inherit-metadata.js';
import { KinoContext } from './kino-context.js';
import { watchable } from './method-watch.js';
import {
  addHiddenContext,
  isHandler,
  parametersOf,
  RpcParamtype,
  type Parameter,
} from './nest-internals.js';
import { KINO_TRANSPORT } from './options.js';
import { noted } from './past-interceptors.js';

/** Accepts a method only if its first parameter takes a `T`. */
export type MessageHandlerDecorator<T> = <
  Handler extends (message: T, ...others: never[]) => unknown,
>(
  target: object,
  key: string | symbol,
  descriptor: TypedPropertyDescriptor<Handler>,
) => void;

const check = checkOptions(HANDLER_OPTION_CHECKS);

/** Makes a method a listener to a typed message's events. No caller gets what it returns. */
export function MessageHandler<T extends object>(
  type: MessageClass<T>,
  options: HandlerOptions & { eventsOnly: true },
): MessageHandlerDecorator<T>;
/**
 * Makes a method the handler of a message that declares its reply. The method must return what the
 * class `Returns`, or the next steps of its flow if the class `Expects` messages.
 */
export function MessageHandler<T extends DeclaresReply>(
  type: MessageClass<T>,
  options?: HandlerOptions,
): DeclaredHandlerDecorator<T>;
/**
 * Makes a controller's method a handler of a typed message, which it gets as its first parameter.
 * Guards, pipes, interceptors and filters apply as they do to `@MessagePattern`. Calling the method
 * directly is an ordinary call: it gets the very arguments that it is given.
 */
export function MessageHandler<T extends object>(
  type: MessageClass<T>,
  options?: HandlerOptions,
): MessageHandlerDecorator<T>;
export function MessageHandler<T extends object>(
  type: MessageClass<T>,
  options: HandlerOptions = {},
): MessageHandlerDecorator<T> {
  const route = routeOfClass(type);
  const extras = { ...check(options, `@MessageHandler(${type.name}) options`), messageClass: type };
  return (target, key, typedDescriptor) => {
    const descriptor = typedDescriptor as unknown as TypedPropertyDescriptor<Method>;
    const method = descriptor.value!;
    const name = `${target.constructor.name}.${String(key)}`;
    const types: MessageClass[] = Reflect.getMetadata('design:paramtypes', target, key) ?? [];
    if (isHandler(method)) {
      throw new TypeError(`${name} has two handler decorators. Give each its own method.`);
    }
    // The compiler cannot tell apart two classes with the same fields.
    const declared = types[0];
    if (
      declared &&
      declared !== type &&
      isMessage(declared.prototype && Object.create(declared.prototype)) &&
      !(type.prototype instanceof declared)
    ) {
      throw new TypeError(`${name} handles ${type.name}, but its parameter is a ${declared.name}.`);
    }

    // A `ValidationPipe` goes by the parameter's type, and would pass an interface unchecked.
    if (!declared || declared === Object) {
      Reflect.defineMetadata('design:paramtypes', [type, ...types.slice(1)], target, key);
    }

    const parameters = (): Parameter[] =>
      parametersOf(target.constructor, key).filter(({ isHidden }) => !isHidden);
    const isFree = (at: number): boolean => parameters().every(({ index }) => index !== at);
    if (isFree(0)) Payload()(target, key, 0);
    const asked = types.indexOf(KinoContext);
    if (asked > 0 && isFree(asked)) Ctx()(target, key, asked);
    const taken = parameters().map(({ index }) => index + 1);
    // Nest fills this hidden parameter, and an app that calls the method directly does not, even if
    // it passes a context along. It is never the second, because an actor always gets its context
    // there.
    const deliveryIndex = Math.max(2, types.length, method.length, ...taken);
    addHiddenContext(target.constructor, key, deliveryIndex, beforePipes);
    // A later `@Payload()` parameter with pipes of its own gets what those return, and no instance.
    const payloads = parameters().filter(
      ({ kind, index, pipes }) => kind === RpcParamtype.PAYLOAD && (index === 0 || !pipes?.length),
    );
    descriptor.value = reviving(type, method, payloads, deliveryIndex);
    const named = { ...extras, declaredBy: name };
    MessagePattern(routeName(route), KINO_TRANSPORT, named)(target, key, descriptor);
    descriptor.value = watchable(descriptor.value);
  };
}

function beforePipes(context: unknown): void {
  if (context instanceof KinoContext) KinoContext.invocationOf(context).pipePlan?.apply();
}

/**
 * Builds the instance after Nest's pipes, not before: a `ValidationPipe` runs class-transformer on
 * whatever it is given, which would apply each `@Transform` a second time.
 */
function reviving(
  type: MessageClass,
  method: Method,
  payloads: readonly Parameter[],
  deliveryIndex: number,
): Method {
  return inheritMetadata(method, function (...args) {
    const context = args[deliveryIndex];
    if (!(context instanceof KinoContext)) return method.apply(this, args);
    // The method must not get the hidden argument, or it could pass it on with `...args`.
    args.pop();
    const invocation = KinoContext.invocationOf(context);
    const { data, original } = invocation;
    for (const { index, data: field } of payloads) {
      const piped = args[index];
      args[index] =
        typeof field === 'string'
          ? reviveField(type, field, piped)
          : reviveAfterPipes(type, piped, original ?? data);
    }
    return noted(invocation, method.apply(this, args));
  });
}
