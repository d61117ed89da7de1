import { quoted } from '../message/route.js';

/** What both ends of a channel log when it is blocked and nothing on it finishes. */
export function stallWarning(
  route: string,
  receiver: string,
  sender: string,
  unfinished: number,
): string {
  return (
    `${receiver} has finished none of its ${unfinished} messages of ${quoted(route)} in about 10 s, so ${sender} can send it no more. ` +
    `Look for a handler that hangs or a ctx.hold() that is not released. The handler option "timeoutMs" gives up on such work, ` +
    `though a handler keeps its concurrency slot or key until it ends. The option overflow: 'drop' keeps a listener from holding up its producers.`
  );
}
