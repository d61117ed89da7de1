import { ProtocolError } from '../link/bytes.js';
import type { PeerIdentity } from '../link/hello.js';
import type { LinkGuard } from '../link/link.js';
import { KinoError } from '../message/kino-error.js';
import type { Basics } from '../monitoring/basics.js';
import type { Right } from '../monitoring/events.js';
import type { Credential } from '../network/credential.js';
import { isKey } from '../network/keys.js';
import { SHARED_KEY } from '../network/network.js';
import { NAMELESS, nameIn } from './ids.js';
import { Policy, type SignedPolicy } from './policy.js';
import { RefusalLog, type Need } from './refusal-log.js';

/**
 * One node's side of the access file: its credential, and the newest policy that it has seen. Every check
 * goes through here. Unless the node `enforces`, a check that fails is only counted.
 */
export class Access implements LinkGuard {
  /** Undefined in a network without an access file, and until the rendezvous has sent it. */
  policy: Policy | undefined;
  /** A node without a credential never does. It could not tell a true policy from a false one. */
  enforces = false;
  /** Why the rendezvous does not admit this node, while it does not. */
  exclusion: string | undefined;
  readonly refusals: RefusalLog;
  /** Called when the policy has changed. */
  readonly onChange = new Set<() => void>();

  constructor(
    parts: Pick<Basics, 'clock' | 'log' | 'monitor'>,
    readonly service: string,
    readonly credential: Credential | undefined,
  ) {
    this.refusals = new RefusalLog(parts);
  }

  /** The policy, if this node has checked who signed it. */
  get signedPolicy(): Policy | undefined {
    return this.credential && this.policy;
  }

  /** The keys of which a rendezvous must hold one. A policy replaces those that the credential pins. */
  get rendezvousKeys(): readonly string[] {
    if (!this.credential) return [SHARED_KEY];
    return this.policy?.rendezvousKeys ?? this.credential.pins;
  }

  /**
   * Takes the policy that a rendezvous has sent, if that is newer. Otherwise returns its own, if that differs,
   * for the rendezvous to take. Of two with one serial, the one holds that the rendezvous `insists` on.
   * Throws a `ProtocolError` unless a rendezvous has signed it.
   */
  adopt(signed: SignedPolicy, insists: boolean): SignedPolicy | undefined {
    const { policy: old, credential } = this;
    if (signed.json === old?.json) return undefined;
    const policy = new Policy(signed.json, signed.signature);
    if (credential && old && policy.serial < old.serial + (insists ? 0 : 1)) return old;
    if (credential && !policy.isSignedByOneOf(this.rendezvousKeys))
      throw new ProtocolError('its policy is not signed with a key that this node trusts');
    this.policy = policy;
    this.enforces = credential !== undefined && policy.mode === 'enforce';
    this.refusals.review(policy, policy.mode !== old?.mode);
    for (const listener of this.onChange) listener();
    return undefined;
  }

  /** The keys of which a node must hold one, the likeliest first. `claimed` is the one that it has registered. */
  keysOf(nodeId: string, claimed: string | undefined): readonly string[] {
    const { policy, enforces, credential } = this;
    if (!policy) return credential ? [] : [SHARED_KEY];
    const listed = policy.keysOf(nameIn(nodeId));
    const likeliest = isKey(claimed) ? claimed! : SHARED_KEY;
    if (!enforces) return [...new Set([likeliest, ...listed, SHARED_KEY])];
    return listed.toSorted((a, b) => Number(b === likeliest) - Number(a === likeliest));
  }

  /** The service that a node's id names. Whoever `keysOf` leads to is of that service. */
  serviceOf(nodeId: string): string {
    const name = nameIn(nodeId);
    return name === NAMELESS && !this.policy?.lists(name) ? '' : name;
  }

  refusalOfPeer(peer: PeerIdentity, key: string | undefined): string | undefined {
    if (!this.policy) return this.credential && 'it has not had the policy from the rendezvous yet';
    const problem = this.policy.problemWith(peer, key);
    // In the mode `audit`, a node can prove its key only to one that has a credential too.
    if (!problem || !this.credential) return undefined;
    this.refusals.distrusts(peer.service, `A link, since ${problem}.`, this.enforces);
    return this.enforces ? problem : undefined;
  }

  /** Returns the error with which to refuse, if the service lacks this right. Call it only with a policy. */
  require(service: string, right: Right, subject = ''): KinoError | undefined {
    if (this.policy!.allows(service, right, subject)) return undefined;
    if (this.enforces) return this.refuse({ service, right, subject });
    return void this.refusals.lacks({ service, right, subject }, false);
  }

  refuse(need: Need): KinoError {
    return new KinoError('FORBIDDEN', this.refusals.lacks(need, true));
  }

  /** Refuses what no right would allow. */
  distrust(service: string, reason: string): KinoError {
    this.refusals.distrusts(service, reason, true);
    return new KinoError('FORBIDDEN', reason);
  }

  /** The error of all that this node sends to others while the rendezvous does not admit it. */
  excluded(): KinoError | undefined {
    return this.exclusion === undefined ? undefined : this.distrust(this.service, this.exclusion);
  }
}
