import { BlockList, isIP, isIPv6 } from 'node:net';
import { refuse, satisfying, type Check } from '../runtime/checks.js';

export interface Address {
  /** A name, or an IP address without brackets. */
  readonly host: string;
  readonly port: number;
}

/** The ports from `first` to `last`, both included. Port 0 alone asks for any free one. */
export interface PortRange {
  readonly first: number;
  readonly last: number;
}

/** Where a node may listen. An empty host is left for the node to choose. */
export interface AddressRange {
  readonly host: string;
  readonly ports: PortRange;
}

const PORTS = /^:?(\d{1,5})(?:-(\d{1,5}))?$/;
const HOST_AND_PORTS = /^(.+):([\d-]+)\/?$/;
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

/** An address to dial, kept as the text that a peer sent. */
export const peerAddress = satisfying<string>(FORMS, isDialAddress);

/** As `peerAddress`, or empty for a node that cannot be dialled. */
export const peerAddressOrNone: Check<string> = (value, name) =>
  value === '' ? value : peerAddress(value, name);

/** An address to bind: the host may be `*` or `0.0.0.0`, and port 0 asks for a free one. */
export const bindAddress: Check<Address> = (value, name) => {
  const address = split(value);
  return address && address.port >= 0 ? address : refuse(name, FORMS, value);
};

function splitPorts(value: unknown): PortRange | undefined {
  const isText = typeof value === 'string' || typeof value === 'number';
  const match = isText ? PORTS.exec(String(value).trim()) : null;
  if (!match) return undefined;
  const [first, last] = [Number(match[1]), Number(match[2] ?? match[1])];
  const isValid = first <= last && last <= 65_535 && (first > 0 || last === 0);
  return isValid ? { first, last } : undefined;
}

/** A port, as a number or as text, or a range such as `7500-7510`. */
export const portRange: Check<PortRange> = (value, name) =>
  splitPorts(value) ?? refuse(name, 'a port, or a range of ports such as "7500-7510"', value);

/** As `portRange`, with or without a host in front. The host may be `*` or `0.0.0.0`. */
export const bindRange: Check<AddressRange> = (value, name) => {
  const alone = splitPorts(value);
  if (alone) return { host: '', ports: alone };
  const match = typeof value === 'string' ? HOST_AND_PORTS.exec(value.trim()) : null;
  const [address, ports] = [match && split(`${match[1]}:0`), splitPorts(match?.[2])];
  const forms = 'a port, an address or a range, such as 7500, "0.0.0.0:7500" or "[::]:7500-7510"';
  return address && ports ? { host: address.host, ports } : refuse(name, forms, value);
};

/** An address for others to dial. A missing port becomes 0, which stands for the port that is bound. */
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
