import { MAX_DEPTH, tooDeep } from './limits.js';

/** JSON as Nest's TCP transport writes it; `undefined` where JSON has nothing to write. */
export function toJson(value: unknown): string | undefined {
  let text: string | undefined;
  try {
    text = JSON.stringify(value);
  } catch (error) {
    const { message } = error as Error;
    throw /circular structure|call stack/.test(message) ? tooDeep() : error;
  }
  if (text !== undefined) checkDepth(value, text);
  return text;
}

export function fromJson(text: string): unknown {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    // The parser's own message quotes the payload, which must stay out of logs.
    throw new SyntaxError('it is not valid JSON');
  }
  checkDepth(value, text);
  return value;
}

/** The quickest checks come first: counting brackets, walking the value, and reading the whole text. */
function checkDepth(value: unknown, text: string): void {
  if (text.length <= 2 * MAX_DEPTH || hasFewBrackets(text) || isShallow(value, 0)) return;
  for (let at = 0, depth = 0; at < text.length; at++) {
    const character = text[at];
    if (character === '"') {
      while (text[++at] !== '"') if (text[at] === '\\') at++;
    } else if (character === ']' || character === '}') depth--;
    else if ((character === '[' || character === '{') && ++depth > MAX_DEPTH) throw tooDeep();
  }
}

function hasFewBrackets(text: string): boolean {
  let left = MAX_DEPTH;
  for (const bracket of ['{', '['])
    for (let at = -1; left >= 0 && (at = text.indexOf(bracket, at + 1)) >= 0;) left--;
  return left >= 0;
}

/** False in doubt. What a `toJSON` gave shows only in the text, since it must not run a second time. */
function isShallow(value: unknown, depth: number): boolean {
  if (typeof value !== 'object' || value === null || value instanceof Date) return true;
  if (depth >= MAX_DEPTH || 'toJSON' in value) return false;
  if (Array.isArray(value)) {
    for (const item of value) if (!isShallow(item, depth + 1)) return false;
  } else {
    for (const key in value)
      if (!isShallow((value as Record<string, unknown>)[key], depth + 1)) return false;
  }
  return true;
}
