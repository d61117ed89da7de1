import { scrypt } from 'node:crypto';
import { privateKeyOf, publicBytesOf } from '../keys.js';

export interface KeyPair {
  /** Both in Z85, as libzmq takes them. */
  readonly publicKey: string;
  readonly secretKey: string;
}

/** Every holder of a secret derives the same two pairs: one to listen with, one to dial with. */
export interface CurveKeys {
  readonly server: KeyPair;
  readonly client: KeyPair;
}

/** About 32 MiB and a tenth of a second, which is what each guess at a secret then costs. */
const SCRYPT = { N: 2 ** 15, r: 8, p: 1, maxmem: 64 * 1024 * 1024 };
/** Fixed, since nodes have nothing but the secret in common. */
const SALT = 'nestjs-kino/curve/1';
const Z85 = '0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#';

/** An app may have many nodes, one for each client, and they seldom differ in their secret. */
const derived = new Map<string, Promise<CurveKeys>>();
const MAX_REMEMBERED = 16;

export function deriveKeys(secret: string): Promise<CurveKeys> {
  let keys = derived.get(secret);
  if (!keys) {
    if (derived.size >= MAX_REMEMBERED) derived.clear();
    derived.set(secret, (keys = derive(secret)));
    keys.catch(() => derived.delete(secret));
  }
  return keys;
}

function derive(secret: string): Promise<CurveKeys> {
  return new Promise((resolve, reject) => {
    scrypt(secret.normalize(), SALT, 64, SCRYPT, (error, seed) => {
      if (error) reject(error);
      else resolve({ server: keyPair(seed.subarray(0, 32)), client: keyPair(seed.subarray(32)) });
    });
  });
}

function keyPair(seed: Buffer): KeyPair {
  return { publicKey: z85(publicBytesOf(privateKeyOf('x25519', seed))), secretKey: z85(seed) };
}

export function z85(bytes: Buffer): string {
  let text = '';
  for (let offset = 0; offset < bytes.length; offset += 4) {
    const word = bytes.readUInt32BE(offset);
    for (let place = 4; place >= 0; place--) text += Z85[Math.floor(word / 85 ** place) % 85];
  }
  return text;
}
