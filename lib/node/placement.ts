import { formatAddress, isLoopback, isWildcard, type Address } from '../core/network/address.js';
import type { AddressRange } from '../core/network/address.js';
import type { Host } from '../core/network/network.js';
import { requireProtection, safeToBind } from '../core/network/security.js';
import { describeError } from '../core/runtime/log.js';
import type { Settings } from './options.js';

/** Where a node listens, and what it tells its peers. A port of 0 is whichever gets bound. */
export interface Placement {
  readonly listen: AddressRange;
  readonly advertise: Address;
}

/** The way to the rendezvous is not known yet, as when its name appears in DNS only once it runs. */
export class NoWayYet extends Error {}

/** Throws `NoWayYet` if a later try may succeed, and another error if the options cannot work. */
export async function place(host: Host, settings: Settings): Promise<Placement> {
  const { listen, advertise } = settings;
  const own = await interfaceTowardRendezvous(host, settings).catch(
    (error) => new NoWayYet(describeError(error)),
  );
  const isRemote = own instanceof NoWayYet || !isLoopback(own);
  const ownHost = (): string => {
    if (typeof own === 'string') return own;
    requireProtection(settings, 'beyond loopback');
    throw own;
  };

  const port = listen?.ports.first ?? advertise?.port ?? 0;
  const ports = listen?.ports ?? { first: port, last: port };
  const ip = await safeToBind(host, { host: listen?.host || ownHost(), port }, settings);
  const told = advertise ?? { host: isWildcard(ip.host) ? ownHost() : ip.host, port: 0 };
  if (isRemote && isLoopback(told.host)) {
    throw new Error(
      `"${advertise ? 'advertise' : 'listen'}" gives peers the loopback address ${told.host}, but the ` +
        `rendezvous at ${settings.rendezvous!.map(formatAddress).join(', ')} is on another host, ` +
        'so they could not reach this node. Leave the option out, or give an address that they can dial.',
    );
  }
  return { listen: { host: ip.host, ports }, advertise: told };
}

async function interfaceTowardRendezvous(host: Host, { rendezvous }: Settings): Promise<string> {
  const lookups = await Promise.allSettled(rendezvous!.map((address) => host.resolve(address)));
  const ips = lookups.flatMap((lookup) => (lookup.status === 'fulfilled' ? lookup.value : []));
  if (ips.length === 0) throw (lookups[0] as PromiseRejectedResult).reason;
  const remotes = ips.filter((ip) => !isLoopback(ip.host));
  if (remotes.length === 0) return ips[0]!.host === '::1' ? '::1' : '127.0.0.1';
  // A name may have both IPv4 and IPv6 records, while this host has a route for only one kind.
  let failure: unknown;
  for (const remote of remotes) {
    try {
      return await host.interfaceToward(remote);
    } catch (error) {
      failure ??= error;
    }
  }
  throw failure;
}
