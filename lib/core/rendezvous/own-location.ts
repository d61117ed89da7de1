import { isIP } from 'node:net';
import { dialAddress, formatAddress, isDialAddress, isWildcard } from '../network/address.js';
import type { Candidate } from './election.js';
import type { Location } from './protocol.js';

export function isListedByName(member: string): boolean {
  return !isIP(dialAddress(member, 'cluster').host);
}

/** The location of this server. One that listens on every interface takes the one toward `peers`. */
export async function ownLocation(
  { id, address: member, bound, host }: Candidate,
  peers: readonly string[],
): Promise<Location> {
  const toward = async (peer: string): Promise<string> => {
    const [ip] = await host.resolve(dialAddress(peer, 'cluster'));
    return host.interfaceToward(ip!);
  };
  const ip = isWildcard(bound.host) ? await Promise.any(peers.map(toward)) : bound.host;
  const address = formatAddress({ host: ip, port: bound.port });
  if (!isDialAddress(address)) throw new Error(`Others cannot dial ${address}.`);
  return { member, address, id };
}
