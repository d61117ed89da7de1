import { inspect } from 'node:util';

/** Returns the value to use, or throws a `TypeError` that calls it `name`. */
export type Check<T> = (value: unknown, name: string) => T;

type Checks = Record<string, Check<unknown>>;
export type Checked<C extends Checks> = { [Key in keyof C]?: ReturnType<C[Key]> };

export function refuse(name: string, expected: string, value: unknown): never {
  const shown = inspect(value, { depth: 0, maxStringLength: 80, breakLength: Infinity });
  throw new TypeError(`"${name}" must be ${expected}, not ${shown}.`);
}

export function satisfying<T>(expected: string, test: (value: unknown) => boolean): Check<T> {
  return (value, name) => (test(value) ? (value as T) : refuse(name, expected, value));
}

export const flag = satisfying<boolean>('true or false', (value) => typeof value === 'boolean');

export const text = satisfying<string>('a string', (value) => typeof value === 'string');

export function wholeNumber(min: number, max = Number.MAX_SAFE_INTEGER): Check<number> {
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
  return satisfying(
    `a whole number ${range}`,
    (value) => Number.isInteger(value) && (value as number) >= min && (value as number) <= max,
  );
}

export const count = wholeNumber(0);

export function milliseconds(min: number, max = Number.MAX_VALUE): Check<number> {
  const range = max === Number.MAX_VALUE ? `at least ${min}` : `from ${min} to ${max}`;
  return satisfying(
    `a number of milliseconds, ${range}`,
    (value) => typeof value === 'number' && value >= min && value <= max,
  );
}

export function oneOf<const T extends string | number>(...choices: T[]): Check<T> {
  return satisfying(choices.map((choice) => `'${choice}'`).join(' or '), (value) =>
    choices.includes(value as T),
  );
}

/** A name that people choose and read. Space around it is dropped. */
export const label: Check<string> = (value, name) => {
  const trimmed = typeof value === 'string' ? value.trim() : '';
  if (/^[^\p{Cc}\p{Cs}]{1,200}$/u.test(trimmed)) return trimmed;
  return refuse(name, 'a name of 1 to 200 printable characters', value);
};

export function withMethods<T>(...methods: string[]): Check<T> {
  return satisfying(`an object with ${methods.map((m) => `${m}()`).join(' and ')}`, (value) =>
    methods.every((method) => typeof Reflect.get(Object(value), method) === 'function'),
  );
}

export function optional<T>(check: Check<T>): Check<T | undefined> {
  return (value, name) => (value === undefined ? undefined : check(value, name));
}

export function listOf<T>(check: Check<T>): Check<T[]> {
  return (value, name) =>
    Array.isArray(value) ? value.map((item) => check(item, name)) : refuse(name, 'a list', value);
}

/** An object from a peer. Keys that have no check are left out, since a later release may add some. */
export function shaped<T>(checks: { [Key in keyof T]-?: Check<T[Key] | undefined> }): Check<T> {
  const entries = Object.entries<Check<unknown>>(checks);
  return (value, name) => {
    if (typeof value !== 'object' || value === null) refuse(name, 'an object', value);
    const checked: Record<string, unknown> = {};
    for (const [key, check] of entries) {
      const field = check(Reflect.get(value, key), key);
      if (field !== undefined) checked[key] = field;
    }
    return checked as T;
  };
}

/** An object of options: each key has a check, an undefined value is absent, any other key fails. */
export function options<C extends Checks>(checks: C): Check<Checked<C>> {
  return (value, name) => {
    if (typeof value !== 'object' || value === null || Array.isArray(value)) {
      throw new TypeError(`"${name}" must be an object.`);
    }
    const checked: Record<string, unknown> = {};
    for (const key of Object.keys(value)) {
      const given: unknown = Reflect.get(value, key);
      const check = Object.hasOwn(checks, key) ? checks[key] : undefined;
      if (!check) {
        const known = Object.keys(checks).join(', ');
        throw new TypeError(`Unknown key ${JSON.stringify(key)} in ${name}. Known keys: ${known}.`);
      }
      if (given !== undefined) checked[key] = check(given, `${name}.${key}`);
    }
    return checked as Checked<C>;
  };
}
