import { parseChecked } from '../link/bytes.js';
import type { PeerIdentity } from '../link/hello.js';
import { filterOf } from '../message/route-filter.js';
import type { Right } from '../monitoring/events.js';
import { RENDEZVOUS, type Credential } from '../network/credential.js';
import { shortKey, signerOf } from '../network/keys.js';
import { isNodeOf } from './ids.js';
import { checkPolicy, type ListedRight, type PolicyDocument } from './policy-document.js';

/** A policy as it travels: the JSON of its document, and a rendezvous's signature of that. */
export interface SignedPolicy {
  readonly json: string;
  readonly signature: string;
}

const MAX_REMEMBERED = 10_000;
/** A peer chooses its routes, so none that is longer than this is kept in memory. */
export const MAX_KEPT_LENGTH = 1_024;

/** One list of one service. It remembers its answers, since it is asked for each message. */
class Rule {
  readonly #answers = new Map<string, boolean>();
  readonly #covers: (subject: string) => boolean;

  constructor(right: ListedRight, entries: readonly string[]) {
    this.#covers = coverOf(right, entries);
  }

  allows(subject: string): boolean {
    let answer = this.#answers.get(subject);
    if (answer === undefined) {
      if (this.#answers.size >= MAX_REMEMBERED) this.#answers.clear();
      answer = this.#covers(subject);
      if (subject.length <= MAX_KEPT_LENGTH) this.#answers.set(subject, answer);
    }
    return answer;
  }
}

/** Tells whether these entries of a right cover a route, or for `relay` a service. */
export function coverOf(
  right: ListedRight,
  entries: readonly string[],
): (subject: string) => boolean {
  if (right !== 'relay') return filterOf(entries);
  return (service) => entries.includes(service) || entries.includes('*');
}

/** One version of the access file. It says who is who, and who may do what, whatever its mode. */
export class Policy implements SignedPolicy {
  readonly serial: number;
  readonly mode: PolicyDocument['mode'];
  readonly document: PolicyDocument;
  readonly #services: ReadonlyMap<string, PolicyDocument['services'][string]>;
  readonly #owners = new Map<string, string>();
  readonly #rules = new Map<string, Record<ListedRight, Rule>>();

  /** Throws a `ProtocolError` if the JSON is no policy. It does not check the signature. */
  constructor(
    readonly json: string,
    readonly signature: string,
  ) {
    const document = (this.document = parseChecked(json, 'a policy', checkPolicy));
    this.serial = document.serial;
    this.mode = document.mode;
    this.#services = new Map(Object.entries(document.services));
    for (const key of document.rendezvous.keys) this.#owners.set(key, RENDEZVOUS);
    for (const [service, { keys }] of this.#services)
      for (const key of keys) this.#owners.set(key, service);
  }

  static signedBy(credential: Credential, document: PolicyDocument): Policy {
    const json = JSON.stringify(document);
    return new Policy(json, credential.sign('policy', [json]));
  }

  isSignedByOneOf(keys: readonly string[]): boolean {
    return keys.includes(signerOf(this.signature, 'policy', [this.json])!);
  }

  get rendezvousKeys(): readonly string[] {
    return this.document.rendezvous.keys;
  }

  lists(service: string): boolean {
    return this.#services.has(service);
  }

  keysOf(service: string): readonly string[] {
    return this.#services.get(service)?.keys ?? [];
  }

  ownerOf(key: string | undefined): string | undefined {
    return this.#owners.get(key!);
  }

  /** `subject` is a route, or for `relay` a service. `inspect` has none. */
  allows(service: string, right: Right, subject = ''): boolean {
    if (right === 'inspect') return this.#services.get(service)?.inspect ?? false;
    const rules = this.#rules.get(service) ?? this.#rulesOf(service);
    return rules?.[right].allows(subject) ?? false;
  }

  /** The services that may pass on the messages of this one. */
  bridgesTo(service: string): string[] {
    return [...this.#services]
      .filter(([bridge, { relay }]) => relay.length > 0 && this.allows(bridge, 'relay', service))
      .map(([bridge]) => bridge);
  }

  /** What is wrong with a node that gives this name, and has proved this key. */
  problemWith(
    { id, service }: Omit<PeerIdentity, 'address'>,
    key: string | undefined,
  ): string | undefined {
    const who = service ? `"${service}"` : 'a node without a service';
    if (key === undefined) return `${who} has no credential`;
    const owner = this.ownerOf(key);
    if (owner === undefined)
      return `the access file does not list the key ${shortKey(key)} of ${who}`;
    if (owner !== service || owner === RENDEZVOUS)
      return `the key ${shortKey(key)} is that of "${owner}", and not of ${who}`;
    return isNodeOf(service, id) ? undefined : `${who} has given an id that is not its own`;
  }

  #rulesOf(service: string): Record<ListedRight, Rule> | undefined {
    const entry = this.#services.get(service);
    if (!entry) return undefined;
    const rules = {
      send: new Rule('send', entry.send),
      handle: new Rule('handle', entry.handle),
      hear: new Rule('hear', entry.hear),
      relay: new Rule('relay', entry.relay),
    };
    this.#rules.set(service, rules);
    return rules;
  }
}
