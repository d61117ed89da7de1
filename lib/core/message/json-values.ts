import { types } from 'node:util';

const { toJSON: dateToJson, toISOString, getTime } = Date.prototype;
/** Some apps replace these, to write dates in their own way. */
const areDatesNative = [dateToJson, toISOString].every((method) =>
  String(method).includes('[native code]'),
);
const DAY_MS = 86_400_000;
/** From this year on, JSON gives a year a sign and six digits. */
const YEAR_10000 = 253_402_300_800_000;

/**
 * What `JSON.stringify` writes in place of a value that has `key` in its owner, before it looks inside. It is
 * `undefined` where JSON writes nothing.
 */
export function jsonValue(given: unknown, key: string | number): unknown {
  let value = given;
  const toJSON = (value as { toJSON?: unknown } | undefined)?.toJSON;
  if (typeof toJSON === 'function')
    value = (toJSON === dateToJson && isoText(value as Date)) || toJSON.call(value, String(key));
  if (typeof value === 'object') return isWrapper(value) ? unwrapped(value) : value;
  if (typeof value === 'bigint') throw new TypeError('Do not know how to serialize a BigInt');
  return typeof value === 'function' || typeof value === 'symbol' ? undefined : value;
}

/** Whether it stands for a primitive, as `new Number(1)` and the result of `JSON.rawJSON` do. */
function isWrapper(value: object | null): value is object {
  if (value === null || value.constructor === Object || Array.isArray(value)) return false;
  return types.isBoxedPrimitive(value) || ('rawJSON' in value && Object.isFrozen(value));
}

function unwrapped(wrapper: object): unknown {
  // As the result of a `toJSON`, it does not have its own called.
  return JSON.parse(JSON.stringify({ toJSON: () => wrapper }));
}

/** What `toJSON` gives for an ordinary date, in a tenth of the time. Rows from a database are full of dates. */
function isoText(date: Date): string | undefined {
  if (!areDatesNative || date.toISOString !== toISOString || !types.isDate(date)) return undefined;
  const time = getTime.call(date);
  if (!(time >= 0 && time < YEAR_10000)) return undefined;
  const days = Math.floor(time / DAY_MS);
  const ms = time - days * DAY_MS;

  // Years are counted from March 1 of the year 0, so that a leap day ends its year. 400 have 146,097 days.
  const quarterDays = 4 * (days + 719_468) + 3;
  const century = (quarterDays / 146_097) | 0;
  const inCentury = (quarterDays % 146_097) | 3;
  const inYear = (inCentury % 1_461) >> 2;
  const fromMarch = ((5 * inYear + 2) / 153) | 0;
  const day = inYear - (((153 * fromMarch + 2) / 5) | 0) + 1;
  const month = fromMarch < 10 ? fromMarch + 3 : fromMarch - 9;
  const year = 100 * century + ((inCentury / 1_461) | 0) + (month <= 2 ? 1 : 0);

  const hour = (ms / 3_600_000) | 0;
  const minute = ((ms / 60_000) | 0) % 60;
  const second = ((ms / 1_000) | 0) % 60;
  // prettier-ignore
  return String.fromCharCode(
    digit(year, 1_000), digit(year, 100), digit(year, 10), digit(year, 1), 0x2d,
    digit(month, 10), digit(month, 1), 0x2d, digit(day, 10), digit(day, 1), 0x54,
    digit(hour, 10), digit(hour, 1), 0x3a, digit(minute, 10), digit(minute, 1), 0x3a,
    digit(second, 10), digit(second, 1), 0x2e, digit(ms, 100), digit(ms, 10), digit(ms, 1), 0x5a,
  );
}

/** The character code of the digit of `value` that counts `unit`s. */
function digit(value: number, unit: number): number {
  return 0x30 + (((value / unit) | 0) % 10);
}
