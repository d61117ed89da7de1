import { flag, type Check, type Checked } from '../runtime/checks.js';
import { formatAddress, isLoopback, type Address } from './address.js';
import { Credential } from './credential.js';
import type { Host } from './network.js';

export interface SecurityOptions {
  /**
   * Encrypts and authenticates every connection (CURVE). Without an access file, any holder is a full
   * member. While a network changes its secret, give `[current, previous]`.
   */
  secret?: string | readonly [current: string, previous?: string];
  /** What proves who this is, in a network with an access file: the line that `kino access` printed. */
  credential?: string;
  /** Allows listening beyond loopback without a `secret`. Default: `false`. */
  insecure?: boolean;
}

/** Space around a secret is dropped, since a file or a shell so often adds a line break. */
const secret: Check<() => string[]> = (value, name) => {
  // Unlike other checks, this one never shows the value.
  const [current, previous, ...more]: unknown[] = [value].flat();
  const isAlone = previous === undefined || (typeof previous === 'string' && !previous.trim());
  const secrets = isAlone ? [current] : [current, previous];
  if (more.length > 0 || !secrets.every((text) => typeof text === 'string')) {
    throw new TypeError(`"${name}" must be a string, or [current, previous].`);
  }
  const trimmed = new Set(secrets.map((text) => text.trim()));
  if (trimmed.has('')) throw new TypeError(`"${name}" is empty. Set it, or leave it out.`);
  // In a closure, so that logging an object that holds the settings cannot show them.
  return () => [...trimmed];
};

export const SECURITY_CHECKS = { secret, credential: Credential.check, insecure: flag };

type Security = Checked<typeof SECURITY_CHECKS>;

export function requireSecretForCredential(security: Security): void {
  if (security.credential && !security.secret)
    throw new TypeError('"credential" needs "secret" too, which encrypts the connections.');
}

export function requireProtection(security: Security, what: string): void {
  if (security.secret !== undefined || security.insecure) return;
  throw new Error(
    `Refusing to listen ${what} without a "secret": whoever reaches that port could call every ` +
      'handler. Set "secret", or "insecure: true" on a network that you trust.',
  );
}

/** Resolves an address to bind, and refuses one beyond loopback that nothing protects. */
export async function safeToBind(host: Host, address: Address, security: Security) {
  const [ip] = await host.resolve(address).catch((cause: Error) => {
    throw new Error(`Cannot listen on ${formatAddress(address)}: ${cause.message}.`, { cause });
  });
  if (!isLoopback(ip!.host)) requireProtection(security, `on ${formatAddress(address)}`);
  return ip!;
}
