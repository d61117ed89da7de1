import { MAX_DEPTH, tooDeep } from './limits.js';

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
/** With this bit set, `[` reads as `{` and `]` as `}`. */
const BRACE_BIT = 0x20;
const OPEN = 0x7b;
const CLOSE = 0x7d;

/** JSON as Nest's TCP transport writes it; `undefined` where JSON has nothing to write. */
export function toJson(value: unknown): string | undefined {
  let text: string | undefined;
  try {
    text = JSON.stringify(value);
  } catch (error) {
    const { message } = error as Error;
    throw /circular structure|call stack/.test(message) ? tooDeep() : error;
  }
  if (text !== undefined) checkDepth(text);
  return text;
}

export function fromJson(text: string): unknown {
  checkDepth(text);
  try {
    return JSON.parse(text);
  } catch {
    // The parser's own message quotes the payload, which must stay out of logs.
    throw new SyntaxError('it is not valid JSON');
  }
}

function checkDepth(text: string): void {
  if (text.length <= 2 * MAX_DEPTH) return;
  let depth = 0;
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code === QUOTE) index = endOfString(text, index);
    else if ((code | BRACE_BIT) === CLOSE) depth--;
    else if ((code | BRACE_BIT) === OPEN && ++depth > MAX_DEPTH) throw tooDeep();
  }
}

function endOfString(text: string, start: number): number {
  for (let end = text.indexOf('"', start + 1); end >= 0; end = text.indexOf('"', end + 1)) {
    let backslashes = 0;
    while (text.charCodeAt(end - 1 - backslashes) === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return end;
  }
  return text.length;
}
