import { peerAddressOrNone } from '../network/address.js';
import { count, flag, listOf, optional, satisfying, shaped, text } from '../runtime/checks.js';

export interface PeerIdentity {
  readonly id: string;
  /** Empty for a node without a name. */
  readonly service: string;
  readonly address: string;
}

/** What a node can do beyond the records that every node reads. Unknown names are ignored. */
export type Feature =
  'window' | 'stalled' | 'undo' | 'body' | 'overdraft' | 'access' | 'packed' | 'batch';

/** Those of every link. Each plug-in may add one. */
export const FEATURES: readonly Feature[] = [
  'window',
  'stalled',
  'overdraft',
  'access',
  'packed',
  'batch',
];

/** What each end of a link says first. */
export interface Hello extends PeerIdentity {
  /** The id that the dialler means to reach. An address may have passed to another node. */
  readonly to: string;
  readonly windowBytes: number;
  /** Whether its inbox is full, which the first message must know already. */
  readonly isFull: boolean;
  readonly now: number;
  readonly features?: readonly string[];
}

export const checkHello = shaped<Hello>({
  id: text,
  service: text,
  address: peerAddressOrNone,
  to: text,
  windowBytes: count,
  isFull: flag,
  now: satisfying('a time', Number.isFinite),
  features: optional(listOf(text)),
});
