import { once } from 'node:events';
import type { IncomingHttpHeaders, ServerResponse } from 'node:http';
import type { Reply } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { describeError } from '../../core/runtime/log.js';
import type { NodeApi } from '../../node/node-api.js';
import { jsonFrom } from '../messages/json-output.js';
import { requestEach, type Answer, type Composed } from '../messages/replies.js';
import { classNamed } from '../messages/typed-names.js';
import { jsonIn } from './bodies.js';
import type { Budget } from './budget.js';
import { callOptionsIn, fromHeader, percentDecoded, toHeader } from './headers.js';
import { RouteNames } from './route-names.js';

/** A client that reads nothing of a reply for this long has given up its room. */
const UNREAD_MS = 60_000;

/** A request of the app's, with its route and query as the URL has them. */
export interface AppCall {
  readonly name: string;
  readonly query: string;
  readonly headers: IncomingHttpHeaders;
  readonly body: Buffer;
}

/** Makes the app's calls, and writes their answers. Whatever fails is thrown. */
export class AppCalls {
  readonly #names: RouteNames;

  constructor(
    private readonly node: NodeApi,
    private readonly budget: Budget,
  ) {
    this.#names = new RouteNames(node);
  }

  async send(call: AppCall, response: ServerResponse): Promise<void> {
    const composed = await this.#compose(call, false);
    if (response.closed) return;
    const onStart = (cancel: () => void): void => void response.on('close', cancel);
    if (/\btext\/event-stream\b/i.test(call.headers.accept ?? ''))
      return stream(composed, response, onStart);
    let text = 'null';
    const take = ({ type, value }: Answer, { payload }: Reply): void => {
      text = jsonFrom(payload.codec, value);
      if (type !== undefined) response.setHeader('kino-type', toHeader(type));
    };
    await requestEach(composed, take, { wanted: 'value', onStart });
    if (response.closed) return;
    const bytes = Buffer.byteLength(text);
    this.budget.take(bytes, bytes, true);
    response.on('close', () => this.budget.give(bytes));
    response
      .writeHead(200, { 'content-type': 'application/json', 'content-length': bytes })
      .end(text);
    if (response.writableLength > 0 && bytes > response.writableHighWaterMark)
      response.setTimeout(UNREAD_MS);
  }

  async emit(call: AppCall, response: ServerResponse): Promise<void> {
    const { message } = await this.#compose(call, true);
    await this.node.messenger.tell(message, 'emit');
    response
      .writeHead(
        message.options.receipt ? 204 : 202,
        message.options.receipt ? {} : { 'content-length': 0 },
      )
      .end();
  }

  async #compose({ name, query, headers, body }: AppCall, isEvent: boolean): Promise<Composed> {
    const { node: tool } = this;
    try {
      const options = { ...callOptionsIn(headers), receipt: wantsReceipt(query, isEvent) };
      const types = isEvent ? [] : (fromHeader(headers, 'Kino-Expect')?.split(',') ?? []);
      const expect = types.map((type) => classNamed(type.trim()));
      const given = percentDecoded(name, 'The route');
      let route = this.#names.known(given, isEvent, options);
      if (route === undefined) {
        // A mistake in the JSON is worth knowing of whatever the state of the network.
        jsonIn(body, true);
        route = await this.#names.find(given, isEvent, options);
      }
      const value = jsonIn(body, tool.codecs.forRoute(route) === 'msgpack');
      return { tool, message: { route, value: value === undefined ? {} : value, options }, expect };
    } catch (cause) {
      throw cause instanceof KinoError
        ? cause
        : new KinoError('BAD_MESSAGE', describeError(cause), { cause });
    }
  }
}

/** A misspelt `?receipt` must not pass for an event that nobody wants to hear the end of. */
function wantsReceipt(query: string, isEvent: boolean): boolean {
  if (query === '') return false;
  const [, value] = (isEvent && /^receipt(?:=(|true|1|false|0))?$/i.exec(query)) || [
    undefined,
    null,
  ];
  if (value === null)
    throw new TypeError(isEvent ? 'The only query is ?receipt.' : 'A send takes no query.');
  return !/^(false|0)$/i.test(value ?? '');
}

/** The status waits for the first value, so that a call which fails at once has its own. */
async function stream(
  composed: Composed,
  response: ServerResponse,
  onStart: (cancel: () => void) => void,
): Promise<void> {
  let drained: Promise<void> | undefined;
  const write = (event: string): Promise<void> | undefined => {
    if (!response.headersSent)
      response.writeHead(200, { 'content-type': 'text/event-stream', 'cache-control': 'no-store' });
    if (response.write(event)) return drained;
    return (drained ??= once(response, 'drain').then(() => void (drained = undefined)));
  };
  const take = ({ type, value }: Answer, { payload }: Reply): Promise<void> | undefined =>
    write(
      `${type === undefined ? '' : `event: ${toHeader(type)}\n`}data: ${jsonFrom(payload.codec, value)}\n\n`,
    );
  await requestEach(composed, take, { onStart });
  await write('event: end\ndata: null\n\n');
  response.end();
}
