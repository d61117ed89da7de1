import {
  CORE_HANDLER_OPTION_CHECKS,
  type CoreHandlerOptions,
} from '../core/actors/handler-options.js';
import { RETRY_CHECKS, type HandlerRetryOption } from '../features/retries/options.js';

/** Options of `@MessageHandler`, and of the `extras` of `@MessagePattern` and `@EventPattern`. */
export interface HandlerOptions extends CoreHandlerOptions, HandlerRetryOption {}

export const HANDLER_OPTION_CHECKS = { ...CORE_HANDLER_OPTION_CHECKS, ...RETRY_CHECKS };
