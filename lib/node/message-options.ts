import { CORE_HANDLER_OPTION_CHECKS } from '../core/actors/handler-options.js';
import type { CoreHandlerOptions } from '../core/actors/handler-options.js';
import { NO_OPTIONS, SEND_OPTION_CHECKS, type SendOptions } from '../core/message/call-options.js';
import { options } from '../core/runtime/checks.js';
import { RETRY_CHECKS, type CallRetryOption } from '../features/retries/options.js';
import type { HandlerRetryOption } from '../features/retries/options.js';
import { BODY_CHECKS, type BodyOption } from '../features/uploads/uploads.js';

/** Options of one call, or of every call through a `client.with(...)` view. */
export interface CallOptions extends SendOptions, CallRetryOption, BodyOption {}

/** Options of `@MessageHandler`, and of the `extras` of `@MessagePattern` and `@EventPattern`. */
export interface HandlerOptions extends CoreHandlerOptions, HandlerRetryOption {}

export const HANDLER_OPTION_CHECKS = { ...CORE_HANDLER_OPTION_CHECKS, ...RETRY_CHECKS };

const check = options({ ...SEND_OPTION_CHECKS, ...RETRY_CHECKS, ...BODY_CHECKS });

export function checkCallOptions(given: CallOptions | undefined): CallOptions {
  const isEmpty =
    given === undefined || (given?.constructor === Object && Object.keys(given).length === 0);
  return isEmpty ? NO_OPTIONS : check(given, 'call options');
}

/** `more` over `base`; their metadata is joined. */
export function mergeCallOptions<T extends CallOptions>(base: CallOptions, more: T): T {
  if (base === NO_OPTIONS) return more;
  if (more === NO_OPTIONS) return base as T;
  const merged = { ...base, ...more };
  if (base.metadata && more.metadata) merged.metadata = { ...base.metadata, ...more.metadata };
  return merged;
}
