import { createPrivateKey, createPublicKey, verify, type KeyObject } from 'node:crypto';

/*
 * A member's public key is two keys in one word: Ed25519 for what it signs, then X25519 for CURVE on the
 * socket that it listens on. A signature is its maker's public key, a dot, and the Ed25519 signature.
 */

/** What a signature is for. Each use has its own label, so that one cannot stand in for another. */
export type SignedAs = 'greeting' | 'policy' | 'callback' | 'undo';
export type SignedPart = string | Uint8Array;

/** The last character of 64 bytes has four spare bits. They must be zero, so that a key has one spelling. */
const BYTES_64 = String.raw`[\w-]{85}[AQgw]`;
const KEY = new RegExp(`^k${BYTES_64}$`);
const SIGNATURE = new RegExp(`^k${BYTES_64}\\.${BYTES_64}$`);
const KEY_LENGTH = 87;
export const SIGNATURE_LENGTH = 2 * KEY_LENGTH;

const PKCS8_PREFIX = {
  ed25519: Buffer.from('302e020100300506032b657004220420', 'hex'),
  x25519: Buffer.from('302e020100300506032b656e04220420', 'hex'),
};

export function privateKeyOf(type: keyof typeof PKCS8_PREFIX, seed: Buffer): KeyObject {
  const key = Buffer.concat([PKCS8_PREFIX[type], seed]);
  return createPrivateKey({ key, format: 'der', type: 'pkcs8' });
}

export function publicBytesOf(privateKey: KeyObject): Buffer {
  return createPublicKey(privateKey).export({ format: 'der', type: 'spki' }).subarray(-32);
}

export function keyOf(signing: KeyObject, listening: KeyObject): string {
  return `k${Buffer.concat([signing, listening].map(publicBytesOf)).toString('base64url')}`;
}

export function isKey(value: unknown): boolean {
  return typeof value === 'string' && KEY.test(value);
}

export function curveBytesOf(key: string): Buffer {
  return Buffer.from(key.slice(1), 'base64url').subarray(32);
}

/** Enough of a key to tell it from others, for logs. */
export function shortKey(key: string): string {
  return key.slice(0, 12);
}

/** Each part has its length before it, so that no two lists give the same bytes. */
export function signedBytes(label: SignedAs, key: string, parts: readonly SignedPart[]): Buffer {
  return Buffer.concat(
    [`nestjs-kino/${label}/1`, key, ...parts].flatMap((part) => {
      const bytes = typeof part === 'string' ? Buffer.from(part) : part;
      const length = Buffer.alloc(4);
      length.writeUInt32BE(bytes.length);
      return [length, bytes];
    }),
  );
}

/** The key that a signature claims to be made with. Only `signerOf` shows that it was. */
export function claimedSigner(signature: string): string {
  return signature.slice(0, KEY_LENGTH);
}

/** The key that has signed these parts, or undefined if the signature is not valid for them. */
export function signerOf(
  signature: string,
  label: SignedAs,
  parts: readonly SignedPart[],
): string | undefined {
  if (!SIGNATURE.test(signature)) return undefined;
  const signer = claimedSigner(signature);
  const x = Buffer.from(signer.slice(1), 'base64url').toString('base64url', 0, 32);
  const key = { key: { kty: 'OKP', crv: 'Ed25519', x }, format: 'jwk' } as const;
  const bytes = Buffer.from(signature.slice(KEY_LENGTH + 1), 'base64url');
  return verify(null, signedBytes(label, signer, parts), key, bytes) ? signer : undefined;
}
