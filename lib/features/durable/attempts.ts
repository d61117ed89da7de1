import type { KinoError } from '../../core/message/kino-error.js';
import type { Outcome } from '../../core/message/outcome.js';
import { isOtherVersion, quoted } from '../../core/message/route.js';
import { backoffMs } from '../../core/runtime/wait.js';
import type { NodeApi } from '../../node/node-api.js';
import { retryDelayMs, type RetryOptions } from '../retry-policy.js';
import { MAX_CRASHES } from '../suspects.js';
import type { Copy } from './copy.js';
import type { Change, Store, Subscription } from './store.js';
import { versionsOf, type Address } from './stored-message.js';

const MAX_ERROR_LENGTH = 2_000;
const MAX_RETRY_DELAY_MS = 300_000;
/** Two producers must not send their suspects at the same moment each time, or both would be blamed. */
const AFTER_CRASH = { firstMs: 100, maxMs: 1_000 };

/**
 * A listener that is absent, has died or has no room says nothing about the message. A handler that has
 * used up its `timeoutMs` does, although nobody knows what it will still do.
 */
export function countsAsAttempt({ kind, error }: Outcome): boolean {
  return kind === 'failed' || error?.code === 'TIMEOUT';
}

/** Decides what becomes of a copy that a service has not finished, and logs that without the handler's words. */
export class Attempts {
  constructor(private readonly parts: { node: NodeApi; store: Store; retry: RetryOptions }) {}

  /** It is retried, or parked. */
  failed(copy: Copy, service: string, replica: string, error: KinoError): Change {
    const { retry, node } = this.parts;
    const attempts = copy.trail.attempts + 1;
    const failed = { failures: attempts - copy.trail.forgiven, error, isSafe: true };
    const delayMs = retryDelayMs(retry, failed, node.runtime, MAX_RETRY_DELAY_MS);
    const trail = {
      attempts,
      crashes: null,
      failedOn: replica,
      error: this.#storable(`${error.code}: ${error.message}`),
    };
    if (delayMs === undefined)
      return this.#parked(copy, service, `at attempt ${attempts} (${error.code})`, trail);
    const what = describe(copy, service);
    const line = `Will retry ${what}, which failed at attempt ${attempts} (${error.code}). [messageId ${copy.messageId}]`;
    node.runtime.log.warnSparingly(`retry ${what}`, line);
    return { ...trail, state: 'ready', delayMs };
  }

  /**
   * Its replica has died. That makes it a suspect, and is its own doing if it was one already, or if the
   * replica had nothing else. It uses up no attempt.
   */
  crashed(copy: Copy, service: string, wasAlone: boolean): Change {
    const before = copy.trail.crashes;
    const crashes = before === null && !wasAlone ? 0 : (before ?? 0) + 1;
    if (crashes < MAX_CRASHES) {
      const delayMs = crashes && backoffMs(crashes, AFTER_CRASH, this.parts.node.runtime.random);
      return { state: 'ready', crashes, delayMs };
    }
    const error = `PEER_LOST: A replica of its listener has died ${crashes} times while it had this message.`;
    return this.#parked(copy, service, `after ${crashes} crashes of its listener`, {
      crashes,
      error,
    });
  }

  /** No replica has a handler for it. `offered` are the routes that they do have. */
  unhandled(
    address: Address,
    routeId: number,
    { service, routes }: Subscription,
    offered: readonly string[],
  ): Change {
    const heard = offered.filter((each) => isOtherVersion(each, address.route));
    const own = routes.find(({ id }) => id === routeId);
    if (heard.length === 0) {
      const [state, has] = own?.isRetired
        ? (['retired', 'has retired its'] as const)
        : (['waiting', 'has no'] as const);
      return {
        state,
        error: `NO_ROUTE: "${service}" ${has} handler of ${quoted(own?.route ?? address.route)}.`,
      };
    }
    const [has, comes] = [heard, versionsOf(address)].map((list) => list.map(quoted).join(' and '));
    const reason = `"${service}" listens to ${has}, but this message has only ${comes}.`;
    const line = `${reason} It waits, and so do later ones with its key, until "${service}" handles that.`;
    this.parts.node.runtime.log.warnSparingly(reason, line);
    return { state: 'waiting', error: `NO_ROUTE: ${reason}` };
  }

  #parked(copy: Copy, service: string, when: string, trail: Omit<Change, 'state'>): Change {
    const what = describe(copy, service);
    const line = `Parked ${what} ${when}. "kino durable parked" lists it. [messageId ${copy.messageId}]`;
    this.parts.node.runtime.log.warnSparingly(`park ${what}`, line);
    return { ...trail, state: 'parked' };
  }

  /** An error may have any character, and a database that is not in UTF-8 would refuse some. */
  #storable(error: string): string {
    const text = error.slice(0, MAX_ERROR_LENGTH).toWellFormed().replaceAll('\0', ' ');
    if (this.parts.store.isUnicode) return text;
    return text.replace(
      /\P{ASCII}/gu,
      (character) => `\\u{${character.codePointAt(0)!.toString(16)}}`,
    );
  }
}

function describe({ address }: Copy, service: string): string {
  return `a message of ${quoted(address.route)} for "${service}"`;
}
