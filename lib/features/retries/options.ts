import { checkRetry, type RetryOptions } from '../retry-policy.js';

export interface CallRetryOption {
  /**
   * For requests: tries again within the one deadline, on another replica if there is one. By default
   * only what cannot have run is repeated, or what an `idempotent` handler failed.
   */
  retry?: RetryOptions;
}

export interface HandlerRetryOption {
  /**
   * Runs a one-way message, or a later step of a flow, again after this handler has thrown. It stays
   * unfinished meanwhile, and keeps its key and its slot.
   */
  retry?: RetryOptions;
}

export const RETRY_CHECKS = { retry: checkRetry };
