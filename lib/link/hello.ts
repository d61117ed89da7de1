import { isDialAddress } from '../network/address.js';
import { is } from './bytes.js';

export interface PeerIdentity {
  readonly id: string;
  /** Empty for a node without a name. */
  readonly service: string;
  readonly address: string;
}

/** What a node can do beyond the records that every node reads. Unknown names are ignored. */
export type Feature = 'window';

export const FEATURES: readonly Feature[] = ['window'];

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

export const isHello = is.shaped<Hello>({
  id: is.text,
  service: is.text,
  address: (address) => address === '' || isDialAddress(address),
  to: is.text,
  windowBytes: is.count,
  isFull: is.flag,
  now: Number.isFinite,
  features: (features) => features === undefined || is.listOf(is.text)(features),
});
