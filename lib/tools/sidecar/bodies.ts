import type { IncomingMessage } from 'node:http';
import { parseJson } from '../../core/runtime/json-input.js';

const decoder = new TextDecoder('utf-8', { fatal: true });

/**
 * Resolves to the body, or to nothing once it is over `maxBytes`. The rest of such a one is dropped as it comes.
 * `onChunk` hears of all that is kept, and may throw. Rejects if the body is cut short.
 */
export function readBody(
  message: IncomingMessage,
  maxBytes: number,
  onChunk?: (bytes: number) => void,
): Promise<Buffer | undefined> {
  return new Promise((resolve, reject) => {
    let chunks: Buffer[] | undefined = [];
    let size = 0;
    message.on('data', (chunk: Buffer) => {
      if (!chunks) return;
      try {
        if ((size += chunk.length) <= maxBytes) {
          onChunk?.(chunk.length);
          return void chunks.push(chunk);
        }
        resolve(undefined);
      } catch (error) {
        reject(error);
      }
      chunks = undefined;
    });
    message.on('end', () =>
      resolve(chunks && (chunks.length === 1 ? chunks[0] : Buffer.concat(chunks, size))),
    );
    message.on('error', reject);
  });
}

/** The value in a body, or `undefined` if that is empty. An error gives the place of the mistake, and quotes it. */
export function jsonIn(body: Buffer, allowsBigint: boolean): unknown {
  let text: string;
  try {
    text = decoder.decode(body);
  } catch (cause) {
    throw new SyntaxError('The body is not UTF-8.', { cause });
  }
  return /\S/.test(text)
    ? parseJson({ name: 'the body', text, isVerified: true }, { allowsBigint })
    : undefined;
}
