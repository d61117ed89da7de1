import { MAX_DEPTH, tooDeep } from './limits.js';

const LONG_TEXT = 1024;
const NO_CONTROLS = /^[ -\uffff]*$/;

/** JSON as Nest's TCP transport writes it; `undefined` where JSON has nothing to write. */
export function toJson(value: unknown): string | undefined {
  let text: string | undefined;
  try {
    text = hasLongText(value) ? withLongText(value) : JSON.stringify(value);
  } catch (error) {
    const { message } = error as Error;
    throw /circular structure|call stack/.test(message) ? tooDeep() : error;
  }
  if (text !== undefined && text.length > 2 * MAX_DEPTH) checkDepth(value, 0);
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
  if (text.length > 2 * MAX_DEPTH) checkDepth(value, 0);
  return value;
}

function isLongText(value: unknown): value is string {
  return typeof value === 'string' && value.length >= LONG_TEXT;
}

function hasLongText(value: unknown): value is object {
  if (typeof value !== 'object' || value === null) return false;
  if (Object.getPrototypeOf(value) !== Object.prototype || 'toJSON' in value) return false;
  for (const key in value) if (isLongText((value as Record<string, unknown>)[key])) return true;
  return false;
}

/**
 * The same text as `JSON.stringify` gives. V8 escapes a character at a time, which for a field that
 * holds a file in base64 was three fifths of the benchmark's time.
 */
function withLongText(value: object): string {
  const fields = Object.entries(value).map(([key, field]) =>
    isLongText(field) && needsNoEscape(field)
      ? `${JSON.stringify(key)}:"${field}"`
      : JSON.stringify({ [key]: field }).slice(1, -1),
  );
  return `{${fields.filter(Boolean).join(',')}}`;
}

/** Four simple searches take half as long as one regular expression that does it all. */
function needsNoEscape(text: string): boolean {
  return (
    !text.includes('"') && !text.includes('\\') && text.isWellFormed() && NO_CONTROLS.test(text)
  );
}

function checkDepth(given: unknown, depth: number): void {
  if (typeof given !== 'object' || given === null || given instanceof Date) return;
  const { toJSON } = given as { toJSON?: unknown };
  const value: unknown = typeof toJSON === 'function' ? toJSON.call(given) : given;
  if (typeof value !== 'object' || value === null) return;
  if (depth >= MAX_DEPTH) throw tooDeep();
  if (Array.isArray(value)) for (const item of value) checkDepth(item, depth + 1);
  else for (const key in value) checkDepth((value as Record<string, unknown>)[key], depth + 1);
}
