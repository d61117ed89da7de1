import { BlockList, isIP, isIPv6 } from 'node:net';
import { refuse, satisfying, type Check } from '../runtime/checks.js';

export interface Address {
  /** A name, or an IP address without brackets. */
  readonly host: string;
  readonly port: number;
}

const ADDRESS = /^(?:tcp:\/\/)?(?:\[([^\]]+)\]|([\w.-]+|\*))(?::(\d{1,5}))?\/?$/i;

const loopback = new BlockList();
loopback.addSubnet('127.0.0.0', 8);
loopback.addAddress('::1', 'ipv6');

/** `host` or `host:port`, with or without `tcp://`. A missing port is -1. */
function split(value: unknown): Address | undefined {
  const match = typeof value === 'string' ? ADDRESS.exec(value.trim()) : null;
  if (!match) return undefined;
  const [, ipv6, name = '', digits] = match;
  const port = digits === undefined ? -1 : Number(digits);
  const isMalformed = ipv6 ? !isIPv6(ipv6) : /^[\d.]+$/.test(name) && !isIP(name);
  if (isMalformed || port > 65_535) return undefined;
  return { host: name === '*' ? '0.0.0.0' : (ipv6 ?? name).toLowerCase(), port };
}

const FORMS = 'an address such as "10.0.0.5:7400", "rendezvous:7400" or "[::1]:7400"';

export function isDialAddress(value: unknown): boolean {
  const address = split(value);
  return address !== undefined && address.port > 0 && !isWildcard(address.host);
}

/** An address to dial. */
export const dialAddress: Check<Address> = (value, name) =>
  isDialAddress(value) ? split(value)! : refuse(name, FORMS, value);

/** An address to dial, as a peer wrote it. */
export const peerAddress = satisfying<string>(FORMS, isDialAddress);

/** As `peerAddress`, or empty for a node that cannot be dialled. */
export const peerAddressOrNone: Check<string> = (value, name) =>
  value === '' ? value : peerAddress(value, name);

/** An address to bind: the host may be `*` or `0.0.0.0`, and port 0 asks for a free one. */
export const bindAddress: Check<Address> = (value, name) => {
  const address = split(value);
  return address && address.port >= 0 ? address : refuse(name, FORMS, value);
};

/** An address for others to dial. Without a port, which then is 0, the bound one is meant. */
export const advertisedAddress: Check<Address> = (value, name) => {
  const address = split(value);
  return address && !isWildcard(address.host)
    ? { host: address.host, port: Math.max(0, address.port) }
    : refuse(name, FORMS, value);
};

/** One or more addresses to dial, in an array or separated by commas. */
export const addressList: Check<Address[]> = (value, name) => {
  const items = [value]
    .flat()
    .flatMap((item) => (typeof item === 'string' ? item.split(',') : [item]))
    .filter((item) => typeof item !== 'string' || item.trim() !== '');
  if (items.length === 0) refuse(name, FORMS, value);
  return items.map((item) => dialAddress(item, name));
};

export function formatAddress({ host, port }: Address): string {
  return `${isIPv6(host) ? `[${host}]` : host}:${port}`;
}

export function isWildcard(host: string): boolean {
  return host === '0.0.0.0' || host === '::';
}

export function isLoopback(host: string): boolean {
  const family = isIP(host);
  return family ? loopback.check(host, family === 6 ? 'ipv6' : 'ipv4') : host === 'localhost';
}
