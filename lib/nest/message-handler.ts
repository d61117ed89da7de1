import { Ctx, MessagePattern, Payload } from '@nestjs/microservices';
import { PARAM_ARGS_METADATA, PATTERN_METADATA } from '@nestjs/microservices/constants.js';
import { RpcParamtype } from '@nestjs/microservices/enums/rpc-paramtype.enum.js';
import { HANDLER_OPTION_CHECKS, type HandlerOptions } from '../actors/handler.js';
import { reviveAfterPipes } from '../message/around-pipes.js';
import { unmarked } from '../message/fragile-keys.js';
import { isMessage, routeOfClass, type MessageClass } from '../message/message-class.js';
import { reviveField } from '../message/revive.js';
import { routeName } from '../message/route.js';
import { options as checkOptions } from '../runtime/checks.js';
import { KinoContext } from './kino-context.js';
import { KINO_TRANSPORT } from './options.js';
import { noted } from './past-interceptors.js';

export type Method = (this: unknown, ...args: unknown[]) => unknown;

interface Parameter {
  readonly kind: RpcParamtype;
  readonly index: number;
  /** The field that `@Payload('field')` names. */
  readonly data?: unknown;
  readonly pipes?: readonly unknown[];
}

/** Accepts a method only if its first parameter takes a `T`. */
export type MessageHandlerDecorator<T> = <
  Handler extends (message: T, ...others: never[]) => unknown,
>(
  target: object,
  key: string | symbol,
  descriptor: TypedPropertyDescriptor<Handler>,
) => void;

/**
 * The key, among a method's parameters, of a hidden last one that gets the context. Only a delivery
 * fills it, which tells a delivery from a direct call, even one that passes a handler's context along.
 */
const DELIVERY_PARAMETER = `${RpcParamtype.CONTEXT}:delivery`;

const check = checkOptions(HANDLER_OPTION_CHECKS);

/**
 * Makes a controller's method a handler of a typed message, which it gets as its first parameter.
 * Guards, pipes, interceptors and filters apply as they do to `@MessagePattern`. Calling the method
 * directly is an ordinary call: it gets the very arguments that it is given.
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

    const parameters = (): Parameter[] =>
      Object.entries<Omit<Parameter, 'kind'>>(
        Reflect.getMetadata(PARAM_ARGS_METADATA, target.constructor, key) ?? {},
      )
        .filter(([id]) => id !== DELIVERY_PARAMETER)
        .map(([id, parameter]) => ({ ...parameter, kind: Number.parseInt(id) }));
    const isFree = (at: number): boolean => parameters().every(({ index }) => index !== at);
    if (isFree(0)) Payload()(target, key, 0);
    const asked = types.indexOf(KinoContext);
    if (asked > 0 && isFree(asked)) Ctx()(target, key, asked);
    const taken = parameters().map(({ index }) => index + 1);
    // The second place is never the hidden one, because an actor always gets its context there.
    const deliveryIndex = Math.max(2, types.length, method.length, ...taken);
    Reflect.defineMetadata(
      PARAM_ARGS_METADATA,
      {
        ...Reflect.getMetadata(PARAM_ARGS_METADATA, target.constructor, key),
        [DELIVERY_PARAMETER]: { index: deliveryIndex, pipes: [] },
      },
      target.constructor,
      key,
    );
    // What a later parameter's own pipes make of the payload is their affair.
    const payloads = parameters().filter(
      ({ kind, index, pipes }) => kind === RpcParamtype.PAYLOAD && (index === 0 || !pipes?.length),
    );
    descriptor.value = reviving(type, method, payloads, deliveryIndex);
    const named = { ...extras, declaredBy: name };
    MessagePattern(routeName(route), KINO_TRANSPORT, named)(target, key, descriptor);
  };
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
    const job = KinoContext.jobOf(context);
    const { data, original } = job.received!;
    for (const { index, data: field } of payloads) {
      const piped = original ? unmarked(args[index]) : args[index];
      args[index] =
        typeof field === 'string'
          ? reviveField(type, field, piped)
          : reviveAfterPipes(type, piped, original ?? data);
    }
    return noted(job, method.apply(this, args));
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
