import { flag, type Check } from '../runtime/checks.js';
import { formatAddress, isLoopback, type Address } from './address.js';
import type { Host } from './network.js';

export interface SecurityOptions {
  /** Encrypts and authenticates every connection (CURVE). Any holder is a full member. */
  secret?: string;
  /** Allows listening beyond loopback without a `secret`. Default: `false`. */
  insecure?: boolean;
}

/** Space around a secret is dropped, since a file or a shell so often adds a line break. */
const secret: Check<string> = (value, name) => {
  // Unlike other checks, this one never shows the value.
  if (typeof value !== 'string') throw new TypeError(`"${name}" must be a string.`);
  if (value.trim() === '') throw new TypeError(`"${name}" is empty. Set it, or leave it out.`);
  return value.trim();
};

export const SECURITY_CHECKS = { secret, insecure: flag };

export function requireProtection(security: SecurityOptions, what: string): void {
  if (security.secret !== undefined || security.insecure) return;
  throw new Error(
    `Refusing to listen ${what} without a "secret": whoever reaches that port could call every ` +
      'handler. Set "secret", or "insecure: true" on a network that you trust.',
  );
}

/** Resolves an address to bind, and refuses one beyond loopback that nothing protects. */
export async function safeToBind(host: Host, address: Address, security: SecurityOptions) {
  const [ip] = await host.resolve(address).catch((cause: Error) => {
    throw new Error(`Cannot listen on ${formatAddress(address)}: ${cause.message}.`, { cause });
  });
  if (!isLoopback(ip!.host)) requireProtection(security, `on ${formatAddress(address)}`);
  return ip!;
}
