import { existsSync, fstatSync } from 'node:fs';
import type { JsonSource } from '../../core/runtime/json-input.js';
import { remark } from './output.js';
import { readText } from '../../core/runtime/text-input.js';

const STDIN = 'standard input';
const EMPTY: JsonSource = { name: 'the payload', text: '{}' };
const REMINDER_MS = 2_000;

/** From the argument, `@path`, `--file` or standard input. With none of them it is `{}`. */
export async function readPayload(
  argument: string | undefined,
  file: string | undefined,
): Promise<JsonSource> {
  if (argument !== undefined && file !== undefined) {
    throw new Error('Give the payload as an argument or with --file, not both.');
  }
  if (argument === undefined && file === undefined) return await readIfPiped();
  const path = file ?? (argument === '-' ? '-' : /^@(.+)/s.exec(argument!)?.[1]);
  if (path === undefined && argument!.endsWith('.json') && existsSync(argument!)) {
    throw new Error(`${argument} is a file, not JSON. To send what it holds, write @${argument}.`);
  }
  const name = path === undefined ? EMPTY.name : path === '-' ? STDIN : path;
  const text =
    path === undefined ? argument! : await readText(path === '-' ? process.stdin : path, name);
  if (text.trim() === '') throw new Error(`Expected JSON, but ${name} is empty.`);
  return { name, text };
}

async function readIfPiped(): Promise<JsonSource> {
  if (process.stdin.isTTY || fstatSync(0).isCharacterDevice()) return EMPTY;
  // A parent process may leave the pipe open without meaning to write to it.
  const reminder = setTimeout(
    () => remark(`kino: Waiting for a payload on ${STDIN}. To send none, give '{}'.`),
    REMINDER_MS,
  );
  const text = await readText(process.stdin, STDIN).finally(() => clearTimeout(reminder));
  return text.trim() === '' ? EMPTY : { name: STDIN, text };
}
