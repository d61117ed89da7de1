import { addressList, advertisedAddress, bindAddress, formatAddress } from '../network/address.js';
import type { Address } from '../network/address.js';
import type { Network } from '../network/network.js';
import { RENDEZVOUS } from '../network/credential.js';
import {
  requireSecretForCredential,
  SECURITY_CHECKS,
  type SecurityOptions,
} from '../network/security.js';
import { milliseconds, options, satisfying, withMethods } from '../runtime/checks.js';
import { unopposed, type Election } from './election.js';
import { leaseElection } from './lease-election.js';

export interface RendezvousOptions extends SecurityOptions {
  /** `host:port` to bind; port 0 takes a free one. Default: `127.0.0.1:7400`. */
  listen?: string;
  /** In a cluster, the `host:port` or host at which others reach this member. Default: `listen`. */
  advertise?: string;
  /** Every member's address, this one's too. The members elect a leader by majority. */
  cluster?: string | readonly string[] | undefined;
  /** Another way to elect the leader, such as `etcdElection(...)`, in place of `cluster`. */
  election?: Election;
  /** The path of the access file, which says who may join and do what. It needs `credential`. */
  access?: string | undefined;
  /** When a node whose process or host stopped answering is struck off. Default: 10 000. */
  peerTimeoutMs?: number;
  /** What to run on in place of ZeroMQ, such as a `MemoryNetwork` in tests. */
  network?: Network;
}

export const DEFAULT_RENDEZVOUS: Address = { host: '127.0.0.1', port: 7400 };

const checkOptions = options({
  listen: bindAddress,
  advertise: advertisedAddress,
  cluster: addressList,
  election: withMethods<Election>('start'),
  ...SECURITY_CHECKS,
  access: satisfying<string>('a path', (value) => typeof value === 'string' && value.trim() !== ''),
  peerTimeoutMs: milliseconds(100, 2 ** 30),
  network: withMethods<Network>('attach'),
});

export type RendezvousSettings = ReturnType<typeof rendezvousSettingsOf>;

export function rendezvousSettingsOf(given: RendezvousOptions) {
  const { cluster, election, ...rest } = checkOptions(given, 'rendezvous options');
  if ('cluster' in given && !cluster) {
    throw new TypeError(
      '"cluster" is present but has no value, and each member would lead on its own. Is an ' +
        'environment variable unset? List every member, or leave the key out for one server.',
    );
  }
  if ('election' in given && !election && !cluster) {
    throw new TypeError(
      '"election" is present but has no value, and each member would lead on its own.',
    );
  }
  if (cluster && election) throw new TypeError('Give "cluster" or "election", not both.');
  const { access, credential } = rest;
  requireSecretForCredential(rest);
  if (!access !== !credential) {
    throw new TypeError(
      'A rendezvous needs both "access" and "credential", or neither. Is an environment variable unset?',
    );
  }
  if (credential && credential.service !== RENDEZVOUS) {
    throw new TypeError(
      `This "credential" is that of "${credential.service}". A rendezvous needs the one that "kino access init" printed.`,
    );
  }
  return {
    listen: DEFAULT_RENDEZVOUS,
    peerTimeoutMs: 10_000,
    ...rest,
    election: election ?? (cluster ? leaseElection(cluster.map(formatAddress)) : unopposed),
  };
}
