import { Ctx, MessagePattern, Payload } from '@nestjs/microservices';
import { PARAM_ARGS_METADATA, PATTERN_METADATA } from '@nestjs/microservices/constants.js';
import { RpcParamtype } from '@nestjs/microservices/enums/rpc-paramtype.enum.js';
import { HANDLER_OPTION_CHECKS, type HandlerOptions } from '../actors/handler.js';
import { reviveAfterPipes } from '../message/around-pipes.js';
import { isMessage, routeOfClass, type MessageClass } from '../message/message-class.js';
import { reviveField } from '../message/revive.js';
import { routeName, withoutPartition } from '../message/route.js';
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

    const parameters = (): Parameter[] =>
      Object.entries<Omit<Parameter, 'kind'>>(
        Reflect.getMetadata(PARAM_ARGS_METADATA, target.constructor, key) ?? {},
      ).map(([id, parameter]) => ({ ...parameter, kind: Number.parseInt(id) }));
    const isFree = (at: number): boolean => parameters().every(({ index }) => index !== at);
    if (isFree(0)) Payload()(target, key, 0);
    if (parameters().every(({ kind }) => kind !== RpcParamtype.CONTEXT)) {
      const asked = types.indexOf(KinoContext);
      Ctx()(
        target,
        key,
        asked > 0 && isFree(asked) ? asked : Math.max(1, types.length, method.length),
      );
    }
    // What a later parameter's own pipes make of the payload is their affair.
    const payloads = parameters().filter(
      ({ kind, index, pipes }) => kind === RpcParamtype.PAYLOAD && (index === 0 || !pipes?.length),
    );
    descriptor.value = reviving(type, method, payloads);
    MessagePattern(routeName(route), KINO_TRANSPORT, { ...extras, declaredBy: name })(
      target,
      key,
      descriptor,
    );
  };
}

/**
 * Builds the instance after Nest's pipes, not before: a `ValidationPipe` runs class-transformer on
 * whatever it is given, which would apply each `@Transform` a second time.
 */
function reviving(type: MessageClass, method: Method, payloads: readonly Parameter[]): Method {
  const route = routeOfClass(type);
  return inheritMetadata(method, function (...args) {
    const context = args.find((arg) => arg instanceof KinoContext);
    const job = context && KinoContext.jobOf(context);
    for (const { index, data: field } of payloads) {
      const piped = args[index];
      args[index] =
        typeof field === 'string'
          ? reviveField(type, field, piped)
          : reviveAfterPipes(type, piped, job?.received?.original ?? job?.received?.data ?? piped);
    }
    const result = method.apply(this, args);
    // Another handler may call this method with its own context, and do as it likes with the result.
    return job && withoutPartition(job.handler.route) === route ? noted(job, result) : result;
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
