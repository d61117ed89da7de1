import { Clearance } from '../core/access/clearance.js';
import { isSenderOf } from '../core/access/ids.js';
import { refusalToSend, refusalToTake } from '../core/access/rights.js';
import { claimOf, isAuthentic, signerOfCallback } from '../core/access/signatures.js';
import { substitute, type Handler } from '../core/actors/handler.js';
import { ProtocolError } from '../core/link/bytes.js';
import type { Delivery } from '../core/link/link-receiver.js';
import { Audience, FIRST_FLOW_ID, type Callback } from '../core/message/envelope.js';
import type { KinoError } from '../core/message/kino-error.js';
import { hears, matchesWildcard, quoted } from '../core/message/route.js';
import type { Core, NodePlugin } from '../core/plugin.js';
import { relayRuleOf } from './gateway-channel.js';

const MAX_SIGNERS = 10_000;

/**
 * The receiver's side of the policy. It takes each message that arrives to come from changed code, and
 * refuses it before any handler or other plug-in sees it.
 */
export class AccessGuard implements NodePlugin {
  /** Checking a signature takes as long as ten calls, so each callback's is checked once. */
  readonly #signers = new Map<string, string | undefined>();
  readonly #clearances = new WeakMap<Delivery['channel'], Clearance | undefined>();

  constructor(private readonly core: Core) {
    core.router.access.onChange.add(() => this.#endForbiddenStreams());
  }

  substituteFor(delivery: Delivery): Handler | undefined {
    const refusal = this.core.router.access.policy && this.#refusalOf(delivery);
    return refusal && substitute(delivery, (job) => job.reject(refusal));
  }

  #refusalOf(delivery: Delivery): KinoError | undefined {
    const { access } = this.core.router;
    const { envelope, audience, channel, from } = delivery;
    if (access.enforces) requireOwnCallOrFlow(delivery);
    if (this.#clearances.get(channel)?.covers(access, envelope, audience)) return undefined;
    // This node sends itself another's message only as an undo message.
    if (from.id === this.core.nodeId && !envelope.warrant) return undefined;
    const forgery = access.enforces && this.#forgeryIn(delivery);
    const refusal = forgery
      ? access.distrust(
          from.service,
          `"${from.service}" has sent a ${quoted(envelope.route)} ${forgery}.`,
        )
      : (refusalToSend(access, envelope, from.service, access.service) ??
        refusalToTake(access, envelope, audience, from.service, access.service));
    if (!refusal) this.#clearances.set(channel, Clearance.of(access, envelope, audience));
    return refusal;
  }

  /** What about the message cannot be true, as the end of a sentence. */
  #forgeryIn(delivery: Delivery): string | undefined {
    const { envelope, channel, from } = delivery;
    const { route, replyTo, origin, undo, warrant } = envelope;
    if (replyTo && replyTo.callback.node !== from.id && !this.#isSignedByCaller(replyTo.callback))
      return 'whose caller has not signed its callback';
    if (route !== channel.name) {
      const name = relayRuleOf(channel.name)?.route ?? channel.name;
      if (route !== name && !hears(name, route) && !matchesWildcard(name, route))
        return `to the handler of ${quoted(name)}`;
    }
    if (origin && !isSenderOf(origin.service, origin.id))
      return "with an id that is not its sender's";
    if (undo?.some(({ signature }) => !signature)) return 'with an undo message that is not signed';
    return warrant && !this.#isWarranted(delivery)
      ? 'that is not as its author signed it'
      : undefined;
  }

  #isSignedByCaller(callback: Callback): boolean {
    const { access } = this.core.router;
    const name = `${callback.signature}${claimOf(callback)}`;
    if (!this.#signers.has(name)) {
      if (this.#signers.size >= MAX_SIGNERS) this.#signers.clear();
      this.#signers.set(name, signerOfCallback(callback));
    }
    return access.policy!.ownerOf(this.#signers.get(name)) === access.serviceOf(callback.node);
  }

  #isWarranted({ envelope, audience, channel }: Delivery): boolean {
    const { route, payload, key, metadata, origin: author, correlationId } = envelope;
    const { to, node, signature } = envelope.warrant!;
    const { nodeId, service } = this.core;
    const meant = relayRuleOf(channel.name) ?? { audience, service, node: nodeId };
    const isPlain = !envelope.replyTo && !envelope.undo && meant.audience === Audience.One;
    const isHere = (to ?? meant.service) === meant.service && (node ?? meant.node) === meant.node;
    const message = { route, payload, key, metadata, to, node, author, signature };
    return isPlain && isHere && isAuthentic(message, correlationId);
  }

  /** Any other message that has been accepted runs to its end, but a stream may have none. */
  #endForbiddenStreams(): void {
    const { inbox, router } = this.core;
    for (const job of router.access.enforces ? inbox.jobs() : []) {
      const isStream = job.envelope.replyTo?.callback.wants === 'stream' && !job.responder.isOver;
      const refusal = isStream && job.isAtWork && this.#refusalOf(job.delivery);
      if (!refusal) continue;
      job.responder.dropBacklog();
      job.failed(refusal);
      job.cancel(refusal);
    }
  }
}

/** Even a refusal of such a message would be a reply, which its named caller could take for that of its own call. */
function requireOwnCallOrFlow({ envelope: { replyTo, hops }, from }: Delivery): void {
  if (!replyTo || (replyTo.callback.wants === 'message' && hops > 0 && replyTo.id >= FIRST_FLOW_ID))
    return;
  if (replyTo.callback.node !== from.id)
    throw new ProtocolError('a call names another node as its caller');
}
