import { Policy, type SignedPolicy } from '../access/policy.js';
import type { PolicyDocument } from '../access/policy-document.js';
import type { Credential } from '../network/credential.js';
import { shortKey } from '../network/keys.js';
import type { Timer } from '../runtime/clock.js';
import type { Runtime } from '../runtime/runtime.js';
import { MAX_POLICY_BYTES } from './protocol.js';

const REMINDER_MS = 600_000;

export interface PolicyReader {
  /** Throws if this version cannot be used. */
  take(document: PolicyDocument): void;
  /** The source has changed to something that cannot be used. */
  refused(problem: string): void;
}

/** Where a rendezvous gets its policy from: the access file, or a test. */
export interface PolicySource {
  /** Resolves when the reader has taken the first version. */
  start(reader: PolicyReader): Promise<void>;
  close(): void;
}

/** The policy of one rendezvous: the highest that it has seen, in its own file or at a node. */
export class PolicyKeeper implements PolicyReader {
  /** Why the file is not the policy, while it is not. */
  fileProblem: string | undefined;
  #policy: Policy | undefined;
  /** Until the file changes, a node may know better what this serial stood for before this server started. */
  #isFirst = true;
  #reminder: Timer | undefined;

  constructor(
    private readonly credential: Credential,
    private readonly runtime: Runtime,
    private readonly changed: () => void,
  ) {}

  get policy(): Policy {
    return this.#policy!;
  }

  take(document: PolicyDocument): void {
    const { credential } = this;
    const [old, policy] = [this.#policy, Policy.signedBy(credential, document)];
    if (Buffer.byteLength(policy.json) > MAX_POLICY_BYTES)
      throw new Error(`The access file may take ${MAX_POLICY_BYTES} bytes.`);
    if (!policy.rendezvousKeys.includes(credential.key)) {
      throw new Error(
        `The access file does not list the key of this rendezvous, ${shortKey(credential.key)}.`,
      );
    }
    if (old && policy.json !== old.json && policy.serial <= old.serial)
      throw new Error(notHigher(policy, old));
    this.fileProblem = undefined;
    if (policy.json !== old?.json) this.#set(policy, 'the access file');
  }

  refused(problem: string): void {
    this.fileProblem = `${problem} The policy with serial ${this.policy.serial} stays in force.`;
    this.runtime.log.error(`Refused the access file. ${this.fileProblem}`);
  }

  /**
   * A node has another policy than this server. Returns true if that is a rival with the same serial, which
   * the node is to give up.
   */
  heard({ json, signature }: SignedPolicy, node: string): boolean {
    const [own, theirs] = [this.policy, new Policy(json, signature)];
    const isValid =
      theirs.isSignedByOneOf(own.rendezvousKeys) &&
      theirs.rendezvousKeys.includes(this.credential.key);
    if (json === own.json || !isValid || theirs.serial < own.serial) return false;
    if (theirs.serial === own.serial && !this.#isFirst) return true;
    this.#set(theirs, node);
    this.refused(notHigher(own, theirs));
    return false;
  }

  close(): void {
    this.#reminder?.cancel();
  }

  #set(policy: Policy, source: string): void {
    const isChange = this.#policy !== undefined;
    const { serial, mode, document } = (this.#policy = policy);
    const services = Object.keys(document.services).length;
    this.runtime.log.info(
      `The policy is now serial ${serial}, from ${source}: mode ${mode}, services ${services}`,
    );
    this.#remind();
    this.#isFirst = !isChange;
    if (isChange) this.changed();
  }

  #remind(): void {
    const { clock, log } = this.runtime;
    this.#reminder?.cancel();
    if (this.policy.mode !== 'audit') return;
    log.warn(
      'The access file is in the mode "audit", which refuses nothing. Run "kino access suggest", and then "kino access enforce".',
    );
    this.#reminder = clock.after(REMINDER_MS, () => this.#remind());
  }
}

function notHigher(file: Policy, current: Policy): string {
  return `It differs from the network's policy, but its "serial", ${file.serial}, is not higher than ${current.serial}. Raise it.`;
}
