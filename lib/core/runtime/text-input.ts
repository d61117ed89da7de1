import { readFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import { getSystemErrorMap } from 'node:util';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { describeError } from './log.js';

/** UTF-8, or UTF-16 with its byte order mark, as PowerShell writes it. `name` is for errors. */
export async function readText(from: string | NodeJS.ReadStream, name: string): Promise<string> {
  try {
    return legacyHookDecode(await (typeof from === 'string' ? readFile(from) : buffer(from)));
  } catch (cause) {
    const [, reason] = getSystemErrorMap().get((cause as NodeJS.ErrnoException).errno ?? 0) ?? [];
    throw new Error(`Cannot read ${name}: ${reason ?? describeError(cause)}.`, { cause });
  }
}
