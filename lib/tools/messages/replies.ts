import type { CallObserver } from '../../core/calls/call.js';
import type { Message, Reply } from '../../core/message/envelope.js';
import type { MessageClass } from '../../core/message/message-class.js';
import { KinoError } from '../../core/message/kino-error.js';
import { quoted, routeName } from '../../core/message/route.js';
import type { NodeApi } from '../../node/node-api.js';

/** A message that is ready to go. */
export interface Composed {
  readonly tool: NodeApi;
  readonly message: Message;
  readonly expect: readonly MessageClass[];
}

export interface Answer {
  /** `identity@version`, if the value is a typed message. */
  readonly type: string | undefined;
  readonly value: unknown;
}

interface RequestHooks {
  readonly wanted?: 'stream' | 'value';
  /** Gets the way to cancel the call, after which the promise never settles. */
  onStart?(cancel: () => void): void;
}

/** Sends a request. A stream goes on only as fast as the promises of `take` resolve. */
export function requestEach(
  { tool, message, expect }: Composed,
  take: (answer: Answer, reply: Reply) => Promise<void> | void,
  { wanted = 'stream', onStart }: RequestHooks = {},
): Promise<void> {
  return new Promise((resolve, reject) => {
    const observer: CallObserver = {
      failed: reject,
      value(given, reply) {
        const { isLast, payload } = reply;
        // A service with a serializer of its own answers with a whole packet.
        const { err, response = given } = payload.isPacket ? Object(given) : { err: undefined };
        if (err) {
          const reason = `The handler of ${quoted(message.route)} failed.`;
          const facts = { route: routeName(message.route), mayHaveRun: true, details: err };
          return reject(new KinoError('HANDLER_FAILED', reason, facts));
        }
        if (isLast && response === undefined) return resolve();
        const taking = take({ type: reply.type && routeName(reply.type), value: response }, reply);
        Promise.resolve(taking).then(() => (isLast ? resolve() : call.took(reply)), reject);
      },
    };
    const call = tool.messenger.call(message, expect.length > 0 ? expect : wanted, observer);
    onStart?.(() => call.cancel());
  });
}
