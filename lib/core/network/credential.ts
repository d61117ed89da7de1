import { hkdfSync, randomBytes, sign, type KeyObject } from 'node:crypto';
import { label, listOf, satisfying, shaped, type Check } from '../runtime/checks.js';
import { isKey, keyOf, privateKeyOf, signedBytes, type SignedAs, type SignedPart } from './keys.js';

const PREFIX = 'kino1.';

/** What a credential of the rendezvous has in place of a service's name. */
export const RENDEZVOUS = 'rendezvous';

interface Fields {
  readonly service: string;
  readonly seed: string;
  readonly pins: readonly string[];
}

const checkFields = shaped<Fields>({
  service: label,
  seed: satisfying('a seed', (value) => typeof value === 'string' && /^[\w-]{43}$/.test(value)),
  pins: listOf(satisfying('a key', isKey)),
});

/** A member's private key, and the keys by which it knows the rendezvous. Logging it shows no secret. */
export class Credential {
  readonly service: string;
  /** The public key, which the policy lists. */
  readonly key: string;
  readonly pins: readonly string[];
  readonly #seed: string;
  readonly #signing: KeyObject;

  private constructor({ service, seed, pins }: Fields) {
    this.service = service;
    this.pins = pins;
    this.#seed = seed;
    this.#signing = privateKeyOf('ed25519', this.#derive('signing'));
    this.key = keyOf(this.#signing, privateKeyOf('x25519', this.curveSeed()));
  }

  static issue(service: string, pins: readonly string[]): Credential {
    return new Credential({ service, pins, seed: randomBytes(32).toString('base64url') });
  }

  /** Unlike other checks, this one never shows the value. */
  static readonly check: Check<Credential> = (value, name) => {
    const line = typeof value === 'string' ? value.replace(/\s/g, '') : '';
    if (typeof value === 'string' && line === '')
      throw new TypeError(`"${name}" is empty. Set it, or leave it out.`);
    if (isKey(line))
      throw new TypeError(`"${name}" is a public key. Give it what "kino access add" printed.`);
    try {
      const json = line.startsWith(PREFIX) && Buffer.from(line.slice(PREFIX.length), 'base64url');
      return new Credential(checkFields(JSON.parse(String(json)), name));
    } catch {
      throw new TypeError(
        `"${name}" must be the whole line that "kino access" printed, which starts with "${PREFIX}".`,
      );
    }
  };

  /** The line for the option `credential`. */
  reveal(): string {
    const fields: Fields = { service: this.service, seed: this.#seed, pins: this.pins };
    return PREFIX + Buffer.from(JSON.stringify(fields)).toString('base64url');
  }

  sign(use: SignedAs, parts: readonly SignedPart[]): string {
    const signature = sign(null, signedBytes(use, this.key, parts), this.#signing);
    return `${this.key}.${signature.toString('base64url')}`;
  }

  /** The private half of the key that its holder listens with. */
  curveSeed(): Buffer {
    return this.#derive('listening');
  }

  #derive(use: string): Buffer {
    const seed = Buffer.from(this.#seed, 'base64url');
    return Buffer.from(hkdfSync('sha256', seed, '', `nestjs-kino/${use}/1`, 32));
  }
}
