import { patternRoute } from '../message/pattern-route.js';
import { RENDEZVOUS } from '../network/credential.js';
import { isKey } from '../network/keys.js';
import { flag, label, oneOf, refuse, text, wholeNumber, type Check } from '../runtime/checks.js';
import { describeError } from '../runtime/log.js';

/** The rights that are lists. */
export const LISTS = ['send', 'handle', 'hear', 'relay'] as const;
export type ListedRight = (typeof LISTS)[number];

export interface ServiceEntry extends Readonly<Record<ListedRight, readonly string[]>> {
  readonly keys: readonly string[];
  readonly inspect: boolean;
}

/** The access file, checked, and with all that it leaves out filled in. */
export interface PolicyDocument {
  readonly serial: number;
  readonly mode: 'audit' | 'enforce';
  readonly rendezvous: { readonly keys: readonly string[] };
  readonly services: Readonly<Record<string, ServiceEntry>>;
}

/** A service may have a name such as `constructor`, which every object inherits. */
export function entryIn({ services }: PolicyDocument, service: string): ServiceEntry | undefined {
  return Object.hasOwn(services, service) ? services[service] : undefined;
}

type Path = readonly (string | number)[];

/** A mistake in a policy, and the way to it from the top. */
export class PolicyError extends TypeError {
  constructor(
    readonly path: Path,
    message: string,
  ) {
    super(message);
  }
}

/** Ids start with their service's name, and no name may look like the start of another service's id. */
export const serviceName: Check<string> = (value, name) => {
  const service = label(value, name);
  if (service !== RENDEZVOUS && !/[/%]|-[\da-f]{12}-thread$/.test(service)) return service;
  return refuse(name, `a name other than "${RENDEZVOUS}", with no "/" or "%"`, value);
};

const key: Check<string> = (value, name) => {
  if (isKey(String(value).trim())) return String(value).trim();
  // A credential is private, so the value is not shown.
  throw new TypeError(`Each of "${name}" must be a public key, as "kino access add" lists it.`);
};

const route: Check<string> = (value, name) => {
  const isPattern = ['string', 'number', 'object'].includes(typeof value) && value !== null;
  const entry = isPattern && !Array.isArray(value) ? patternRoute(value).trim() : '';
  return entry || refuse(name, 'a list of routes', value);
};

/** Throws a `PolicyError`. The fields of the result are always in one order, so its JSON can be compared. */
export function checkPolicy(value: unknown): PolicyDocument {
  const top = fieldsAt([], value, ['serial', 'mode', 'rendezvous', 'services']);
  const seen = new Set<string>();
  const uniqueKey: Check<string> = (given, name) => {
    const checked = key(given, name);
    if (seen.has(checked)) throw new TypeError('This key is listed twice.');
    seen.add(checked);
    return checked;
  };
  const entryAt = (path: Path, given: unknown): ServiceEntry => {
    const fields = fieldsAt(path, given, ['keys', ...LISTS, 'inspect']);
    const list = (name: string, check: Check<string>): string[] =>
      listAt([...path, name], fields[name], check);
    return {
      keys: list('keys', uniqueKey),
      send: list('send', route),
      handle: list('handle', route),
      hear: list('hear', route),
      relay: list('relay', (each, name) => text(each, name).trim()),
      inspect: valueAt([...path, 'inspect'], fields.inspect ?? false, flag),
    };
  };
  const serial = valueAt(['serial'], top.serial, wholeNumber(1));
  const mode = valueAt(['mode'], top.mode, oneOf('audit', 'enforce'));
  const own = fieldsAt([RENDEZVOUS], top.rendezvous, ['keys']);
  const keys = listAt([RENDEZVOUS, 'keys'], own.keys, uniqueKey);
  if (keys.length === 0) throw new PolicyError([RENDEZVOUS], 'The rendezvous needs a key.');
  const services = Object.entries(fieldsAt(['services'], top.services ?? {})).map(
    ([name, entry]): [string, ServiceEntry] => [
      valueAt(['services', name], name, (each) => serviceName(each, 'service')),
      entryAt(['services', name], entry),
    ],
  );
  const sorted = services.toSorted(([a], [b]) => (a < b ? -1 : 1));
  return { serial, mode, rendezvous: { keys }, services: Object.fromEntries(sorted) };
}

function valueAt<T>(path: Path, value: unknown, check: Check<T>): T {
  try {
    return check(value, String(path.findLast((step) => typeof step === 'string')));
  } catch (error) {
    throw new PolicyError(path, describeError(error));
  }
}

function listAt<T>(path: Path, value: unknown = [], check: Check<T>): T[] {
  const items = valueAt(path, value, (given, name) =>
    Array.isArray(given) ? (given as unknown[]) : refuse(name, 'a list', given),
  );
  return items.map((item, index) => valueAt([...path, index], item, check));
}

function fieldsAt(path: Path, value: unknown, known?: readonly string[]): Record<string, unknown> {
  if (typeof value !== 'object' || value === null || Array.isArray(value))
    throw new PolicyError(path, `"${path.at(-1) ?? 'The policy'}" must be an object.`);
  const unknown = known && Object.keys(value).find((name) => !known.includes(name));
  if (unknown === undefined) return value as Record<string, unknown>;
  const message = `"${unknown}" is no field here. The fields are: ${known!.join(', ')}.`;
  throw new PolicyError([...path, unknown], message);
}
