/*
 * Every part of Nest that this package uses and Nest does not document. No other file may reach for
 * one. test/local/adapters/nest/internals.test.ts has a test for each, which names the part if Nest changes it.
 */
import type { ArgumentsHost, Type } from '@nestjs/common';
import { CUSTOM_ROUTE_ARGS_METADATA } from '@nestjs/common/constants.js';
import { InitializeOnPreviewAllowlist, type ModulesContainer } from '@nestjs/core';
import type { Server } from '@nestjs/microservices';
import {
  PARAM_ARGS_METADATA,
  PATTERN_EXTRAS_METADATA,
  PATTERN_METADATA,
  TRANSPORT_METADATA,
} from '@nestjs/microservices/constants.js';
import * as rpcContextCreator from '@nestjs/microservices/context/rpc-context-creator.js';
import { RpcParamtype } from '@nestjs/microservices/enums/rpc-paramtype.enum.js';
import { RpcExceptionsHandler } from '@nestjs/microservices/exceptions/rpc-exceptions-handler.js';
import type { Observable } from 'rxjs';

export { InvalidMessageException } from '@nestjs/microservices/errors/invalid-message.exception.js';
export { RpcParamtype };

/** A parameter of a handler that has a decorator, such as `@Payload()` or `@Ctx()`. */
export interface Parameter {
  /** `NaN` for a decorator of the app's own. */
  readonly kind: RpcParamtype;
  readonly index: number;
  /** The field that `@Payload('field')` names. */
  readonly data?: unknown;
  readonly pipes?: readonly unknown[];
  /** Whether it is the one that `addHiddenContext` added. */
  readonly isHidden: boolean;
}

const HIDDEN_CONTEXT = `kino${CUSTOM_ROUTE_ARGS_METADATA}:hidden`;

/** The decorated parameters of the method `key` of a class. */
export function parametersOf(type: object, key: string | symbol): Parameter[] {
  return Object.entries<Omit<Parameter, 'kind'>>(
    Reflect.getMetadata(PARAM_ARGS_METADATA, type, key) ?? {},
  ).map(([id, parameter]) => ({
    ...parameter,
    kind: id === HIDDEN_CONTEXT ? RpcParamtype.CONTEXT : Number.parseInt(id),
    isHidden: id === HIDDEN_CONTEXT,
  }));
}

/**
 * Has Nest pass the context at `index`, in place of any earlier hidden one, as of a parent class.
 * Nest fills parameters in the order of their keys, so `beforePipes` runs after the guards and
 * interceptors, and before any other parameter is read.
 */
export function addHiddenContext(
  type: object,
  key: string | symbol,
  index: number,
  beforePipes: (context: unknown) => void,
): void {
  const factory = (_: unknown, host: ArgumentsHost): unknown => {
    beforePipes(host.getArgByIndex(1));
    return host.getArgByIndex(1);
  };
  const { [HIDDEN_CONTEXT]: _, ...others } =
    Reflect.getMetadata(PARAM_ARGS_METADATA, type, key) ?? {};
  const parameters = { [HIDDEN_CONTEXT]: { index, factory, pipes: [] }, ...others };
  Reflect.defineMetadata(PARAM_ARGS_METADATA, parameters, type, key);
}

/**
 * Has `listener` hear of each error on its way to the exception filters, with its handler's context.
 * Nest gives a server only what the filters return, and has no hook for this, so its method is
 * wrapped. The wrapper passes on every argument and result as it is.
 */
export function onErrorFiltered(listener: (error: unknown, context: unknown) => void): void {
  const { prototype } = RpcExceptionsHandler;
  const { handle } = prototype;
  prototype.handle = function (...args) {
    listener(args[0], args[1]?.getArgByIndex?.(1));
    return handle.apply(this, args);
  };
}

/** Whether a method has `@MessagePattern`, `@EventPattern` or a decorator built on them. */
export function isHandler(method: object): boolean {
  return Reflect.hasMetadata(PATTERN_METADATA, method);
}

/** The transport that a handler's decorator names, if it names one. */
export function transportOf(method: object): unknown {
  return Reflect.getMetadata(TRANSPORT_METADATA, method);
}

/** The very object that Nest gives to a server as a handler's `extras`. */
export function extrasOf(method: object): Record<string | symbol, unknown> {
  return Reflect.getMetadata(PATTERN_EXTRAS_METADATA, method);
}

/** Adds to a handler's `extras`. It makes a new object, since another method may share the old. */
export function addExtras(method: object, extras: object): void {
  Reflect.defineMetadata(PATTERN_EXTRAS_METADATA, { ...extrasOf(method), ...extras }, method);
}

/** The servers that have been attached to the app so far. */
export function serversOf(modules: ModulesContainer): Server[] {
  const servers: Server[] = [];
  modules
    .getRpcTargetRegistry<Server>()
    .subscribe((server) => servers.push(server))
    .unsubscribe();
  return servers;
}

/**
 * Moves a module in the order of lifecycle hooks. Nest starts modules from the greatest distance to
 * the least, and stops them in the opposite order.
 */
export function setDistance(modules: ModulesContainer, type: Type, distance: number): void {
  for (const module of modules.values()) {
    if (module.metatype === type) module.distance = distance;
  }
}

/** Every object that Nest has built for the app and would call lifecycle hooks on. */
export function instancesOf(modules: ModulesContainer): object[] {
  return [...modules.values()]
    .flatMap(({ providers, controllers, injectables }) => [providers, controllers, injectables])
    .flatMap((wrappers) => [...wrappers.values()])
    .map(({ instance }) => instance)
    .filter((instance): instance is object => Object(instance) === instance);
}

/** Has Nest build a module's providers in preview mode too. */
export function buildInPreview(type: Type): void {
  InitializeOnPreviewAllowlist.add(type);
}

/**
 * Only recent versions of Nest have this, so no guarantee may rest on it. It gives an Observable that
 * emits once the handler has returned an Observable, or `undefined` if it has no interceptors.
 */
// The namespace is copied so that a bundler does not report the export as missing from older versions.
export const { getHandlerObservableNotifier } = { ...rpcContextCreator } as {
  getHandlerObservableNotifier?: (context: unknown) => Observable<unknown> | undefined;
};
