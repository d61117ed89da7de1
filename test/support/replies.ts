import { firstValueFrom, type Observable } from 'rxjs';

/** Resolves when an `emit` or a `broadcast` completes. */
export function completionOf(sending: Observable<unknown>) {
  return firstValueFrom(sending, { defaultValue: undefined });
}

/** Everything that a subscriber sees: the values, and the error if there is one. */
export function outcomeOf(replies: Observable<unknown>) {
  return new Promise<{ values: unknown[]; error?: unknown }>((resolve) => {
    const values: unknown[] = [];
    replies.subscribe({
      next: (value) => values.push(value),
      error: (error) => resolve({ values, error }),
      complete: () => resolve({ values }),
    });
  });
}

/** What Nest's default filter makes of any error but an `RpcException`. */
export const INTERNAL_ERROR = { status: 'error', message: 'Internal server error' };
