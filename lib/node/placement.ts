import { formatAddress, isLoopback, isWildcard, type Address } from '../network/address.js';
import type { Host } from '../network/network.js';
import { requireProtection, safeToBind } from '../network/security.js';
import { describeError } from '../runtime/log.js';
import type { Settings } from './options.js';

/** Where a node listens, and what it tells its peers. A port of 0 is whichever gets bound. */
export interface Placement {
  readonly listen: Address;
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

  const port = listen?.port ?? advertise?.port ?? 0;
  const ip = await safeToBind(host, { host: listen?.host || ownHost(), port }, settings);
  const told = advertise ?? { host: isWildcard(ip.host) ? ownHost() : ip.host, port: 0 };
  if (isRemote && isLoopback(told.host)) {
    throw new Error(
      `"${advertise ? 'advertise' : 'listen'}" gives peers the loopback address ${told.host}, but the ` +
        `rendezvous at ${settings.rendezvous!.map(formatAddress).join(', ')} is on another host, ` +
        'so they could not reach this node. Leave the option out, or give an address that they can dial.',
    );
  }
  return { listen: ip, advertise: told };
}

async function interfaceTowardRendezvous(host: Host, { rendezvous }: Settings): Promise<string> {
  const lookups = await Promise.allSettled(rendezvous!.map((address) => host.resolve(address)));
  const ips = lookups.flatMap((lookup) => (lookup.status === 'fulfilled' ? lookup.value : []));
  if (ips.length === 0) throw (lookups[0] as PromiseRejectedResult).reason;
  const remote = ips.find((ip) => !isLoopback(ip.host));
  if (remote) return host.interfaceToward(remote);
  return ips[0]!.host === '::1' ? '::1' : '127.0.0.1';
}
