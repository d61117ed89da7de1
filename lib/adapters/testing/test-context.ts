import { randomUUID } from 'node:crypto';
import { Readable } from 'node:stream';
import type { JobControl } from '../../core/actors/handler.js';
import {
  checkMetadata,
  DELIVERY_OPTION_CHECKS,
  type Metadata,
} from '../../core/message/call-options.js';
import { inPartition, patternOf } from '../../core/message/route.js';
import { label, options, satisfying } from '../../core/runtime/checks.js';
import { KinoContext, type Sender } from '../nest/kino-context.js';
import { routeOf } from '../nest/patterns.js';

export interface TestContextOptions {
  /** The message class or the pattern, for `getPattern()` and `route`. Default: `test`. */
  pattern?: unknown;
  partition?: string;
  /** Default: the id `test-sender`, and no service. */
  sender?: Partial<Sender>;
  metadata?: Metadata;
  /** Default: a new id. */
  messageId?: string;
  /** Default: the `messageId`. */
  correlationId?: string;
  /** Default: 1. */
  attempt?: number;
  /** On the scale of `Date.now()`. It does not abort `signal`. Default: none. */
  deadline?: number;
  /** Default: one that never aborts. */
  signal?: AbortSignal;
  /** The chunks of an upload. An array will do. */
  body?: AsyncIterable<unknown> | Iterable<unknown>;
  /** Stands in for `ctx.hold()`, so that a test can see a hold and its release. */
  hold?: () => () => void;
}

const check = options({
  pattern: (value: unknown) => routeOf(value),
  partition: label,
  sender: options({ id: label, service: label }),
  metadata: checkMetadata,
  messageId: label,
  correlationId: label,
  attempt: satisfying<number>(
    'a whole number from 1',
    (value) => Number.isInteger(value) && (value as number) >= 1,
  ),
  deadline: satisfying<number>('a time as Date.now() gives it', Number.isFinite),
  signal: DELIVERY_OPTION_CHECKS.signal,
  body: satisfying<NonNullable<TestContextOptions['body']>>(
    'an iterable of chunks',
    (value) =>
      typeof value === 'object' &&
      !ArrayBuffer.isView(value) &&
      (Symbol.asyncIterator in Object(value) || Symbol.iterator in Object(value)),
  ),
  hold: satisfying<() => () => void>('a function', (value) => typeof value === 'function'),
});

/** Makes a `KinoContext` for the unit test of a guard, an interceptor or a handler. It needs no network. */
export function testContext(given: TestContextOptions = {}): KinoContext {
  const {
    pattern = 'test',
    partition,
    sender,
    metadata,
    messageId = randomUUID(),
    correlationId = messageId,
    attempt = 1,
    deadline,
    signal = new AbortController().signal,
    body,
    hold = () => () => {},
  } = check(given, 'testContext options');
  // This has only the parts of a job that `KinoContext` reads.
  const job = {
    envelope: {
      route: inPartition(pattern, partition),
      metadata: metadata && JSON.stringify(metadata),
    },
    delivery: { attempt, origin: { id: sender?.id ?? 'test-sender', service: sender?.service } },
    messageId,
    correlationId,
    attempt,
    signal,
    hold,
  } as unknown as JobControl;
  const context = new KinoContext({ job, data: undefined }, [patternOf(pattern)]);
  // A real context converts its deadline between two clocks, which could change it by a millisecond.
  return Object.defineProperties(context, {
    deadline: { value: deadline },
    body: { value: body && (Symbol.asyncIterator in body ? body : Readable.from(body)) },
  });
}
