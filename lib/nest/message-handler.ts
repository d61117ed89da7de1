import { Ctx, MessagePattern, Payload } from '@nestjs/microservices';
import { PARAM_ARGS_METADATA, PATTERN_METADATA } from '@nestjs/microservices/constants.js';
import { RpcParamtype } from '@nestjs/microservices/enums/rpc-paramtype.enum.js';
import { HANDLER_OPTION_CHECKS, type HandlerOptions } from '../actors/handler.js';
import { reviveAfterPipes } from '../message/around-pipes.js';
import { isMessage, routeOfClass, type MessageClass } from '../message/message-class.js';

import { routeName } from '../message/route.js';
import { options as checkOptions } from '../runtime/checks.js';
import { KinoContext } from './kino-context.js';
import { KINO_TRANSPORT } from './options.js';

export type Method = (this: unknown, ...args: unknown[]) => unknown;
type Parameters = Record<string, { index: number; data?: unknown }>;

/** Accepts a method only if its first parameter takes a `T`. */
export type MessageHandlerDecorator<T> = <
  Handler extends (message: T, ...others: never[]) => unknown,
>(
  target: object,
  key: string | symbol,
  descriptor: TypedPropertyDescriptor<Handler>,
) => void;

const check = checkOptions(HANDLER_OPTION_CHECKS);

/**
 * Makes a controller's method a handler of a typed message, which it gets as its first parameter.
 * Guards, pipes, interceptors and filters apply as they do to `@MessagePattern`.
 */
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
    if (Reflect.hasOwnMetadata(PATTERN_METADATA, method)) {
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

    const parameters: Parameters =
      Reflect.getMetadata(PARAM_ARGS_METADATA, target.constructor, key) ?? {};
    const first = Object.entries(parameters).find(([, { index }]) => index === 0);
    if (!first) Payload()(target, key, 0);
    if (!first || (first[0] === `${RpcParamtype.PAYLOAD}:0` && first[1].data === undefined)) {
      const hasContext = Object.keys(parameters).some((id) =>
        id.startsWith(`${RpcParamtype.CONTEXT}:`),
      );
      if (!hasContext) Ctx()(target, key, Math.max(1, types.length, method.length));
      descriptor.value = reviving(type, method);
    }
    MessagePattern(routeName(route), KINO_TRANSPORT, extras)(target, key, descriptor);
  };
}

/**
 * Builds the instance after Nest's pipes, not before: a `ValidationPipe` runs class-transformer on
 * whatever it is given, which would apply each `@Transform` a second time.
 */
function reviving(type: MessageClass, method: Method): Method {
  return inheritMetadata(method, function (...args) {
    const context = args.find((arg) => arg instanceof KinoContext);
    const received = context ? KinoContext.received(context) : args[0];
    args[0] = reviveAfterPipes(type, args[0], received);
    return method.apply(this, args);
  });
}

/** Nest keeps what decorators have said on the method itself, so its wrapper needs all of that. */
export function inheritMetadata(method: Method, wrapper: Method): Method {
  Object.defineProperty(wrapper, 'name', { value: method.name });
  for (const key of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), wrapper);
  }
  return wrapper;
}
