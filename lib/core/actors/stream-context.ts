import { Readable } from 'node:stream';
import { ReadableStream } from 'node:stream/web';
import { currentContext, type AsyncContext } from '../runtime/async-context.js';

/*
 * A generator's body runs in the async context of whoever pulls it, which is after the handler's
 * interceptors have returned. To see what they have stored, such as a tenant, it must be pulled in
 * the context in which the handler made it.
 */

const contexts = new WeakMap<object, AsyncContext>();

export function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return typeof value === 'object' && value !== null && Symbol.asyncIterator in value;
}

/** Notes the current context for a handler's result, if that is a stream, and returns the result. */
export function madeHere<T>(result: T): T {
  if (isAsyncIterable(result) && isReadOnce(result)) contexts.set(result, currentContext());
  return result;
}

export function contextOf(stream: object): AsyncContext | undefined {
  return contexts.get(stream);
}

/** Any other iterable may be given to several callers, and one must not get the context of another. */
function isReadOnce(value: AsyncIterable<unknown>): boolean {
  return 'next' in value || value instanceof Readable || value instanceof ReadableStream;
}
