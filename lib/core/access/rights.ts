import { Audience, type Envelope, type Origin, type Reply } from '../message/envelope.js';
import type { KinoError } from '../message/kino-error.js';
import { INSPECTION, quoted } from '../message/route.js';
import type { Right } from '../monitoring/events.js';
import { claimedSigner, shortKey } from '../network/keys.js';
import type { Access } from './access.js';
import type { Need } from './refusal-log.js';

/*
 * The rights that it takes to pass a message or a reply from one service to another. Both ends of a link
 * ask the same questions, each with its own policy, and neither trusts the other's answer. Call these
 * only if there is a policy.
 */

/** The right with which a node may take a copy for this audience. */
export function rightToTake(audience: Audience): 'handle' | 'hear' {
  return audience === Audience.One ? 'handle' : 'hear';
}

/** `to` is undefined for a message that has no receiver yet, and is meant for another service. */
export function refusalToSend(
  access: Access,
  envelope: Envelope,
  from: string,
  to: string | undefined,
): KinoError | undefined {
  const { route, replyTo, origin, warrant, undo } = envelope;
  if (route === INSPECTION) {
    // A tool asks, and it is told of the steps that it traces.
    const tool = replyTo ? from : to;
    return from === to || tool === undefined ? undefined : access.require(tool, 'inspect');
  }
  let refusal = refusalOfAuthor(access, route, origin, warrant?.signature, from, to);
  if (undo) {
    // Nobody can tell whose an unsigned one is. A node that enforces takes none.
    for (const { route: own, author, signature } of undo)
      if (signature) refusal ??= refusalOfAuthor(access, own, author, signature, from, to);
  }
  if (!replyTo || replyTo.callback.expect.length === 0 || from === to) return refusal;
  const { node, expect } = replyTo.callback;
  const caller = access.serviceOf(node);
  if (caller !== to) for (const type of expect) refusal ??= access.require(caller, 'hear', type);
  return refusal;
}

/** `to` is the service at the other end of the link, even if that only passes the message on. */
export function refusalToTake(
  access: Access,
  { route }: Envelope,
  audience: Audience,
  from: string,
  to: string,
): KinoError | undefined {
  if (from === to || route === INSPECTION) return undefined;
  return access.require(to, rightToTake(audience), route);
}

/** A node, and the one that a link to it ends at: itself, or a bridge. */
interface Way {
  readonly service: string;
  readonly gateway: { readonly service: string };
  readonly distance: number;
}

export function refusalToReach(
  access: Access,
  { service, gateway, distance }: Way,
): KinoError | undefined {
  const isOwn = service === access.service && gateway.service === service;
  return distance === 0 || isOwn ? undefined : access.require(gateway.service, 'relay', service);
}

/** The right that is missing, where a node's offer of a route is barred. It may be that of a bridge. */
export function needOf({ policy }: Access, way: Way, right: Right, subject: string): Need {
  const { service, gateway, distance } = way;
  const ofBridge: Need[] = [
    { service: gateway.service, right: 'relay', subject: service },
    { service: gateway.service, right, subject },
  ];
  const isMissing = (need: Need): boolean =>
    !policy!.allows(need.service, need.right, need.subject);
  return (
    (policy && distance > 0 ? ofBridge.find(isMissing) : undefined) ?? { service, right, subject }
  );
}

/** For a typed message as a reply. Any other reply needs no right. */
export function refusalToReply(
  access: Access,
  type: string,
  from: string,
  to: string,
): KinoError | undefined {
  if (from === to) return undefined;
  return access.require(to, 'hear', type) ?? access.require(from, 'send', type);
}

/** What a caller checks of a reply to `request` that has come from this service. */
export function refusalOfReply(
  access: Access,
  request: Envelope,
  { type, failure, isLast }: Reply,
  from: string,
): KinoError | undefined {
  const { service, enforces } = access;
  const { wants, expect } = request.replyTo!.callback;
  // Any step of a flow can reach its caller, so only a right to send what is expected makes an answer.
  if (enforces && wants === 'message' && !failure && !expect.includes(type!))
    return access.distrust(
      from,
      `"${from}" has answered a flow with what its caller does not expect.`,
    );
  // A stream may outlast the right of its handler.
  const isStreaming = enforces && !isLast && wants !== 'message';
  return (
    (isStreaming ? refusalToTake(access, request, Audience.One, service, from) : undefined) ??
    (type === undefined ? undefined : refusalToReply(access, type, from, service))
  );
}

/** A signed message goes by the rights of its signer, and any other by those of its link's service. */
function refusalOfAuthor(
  access: Access,
  route: string,
  author: Origin | undefined,
  signature: string | undefined,
  from: string,
  to: string | undefined,
): KinoError | undefined {
  const signer = signature && access.policy!.ownerOf(claimedSigner(signature));
  if (signature !== undefined && !signer && access.enforces) {
    const reason = `The undo message ${quoted(route)} is signed with the key ${shortKey(signature)}, which the access file does not list. If that was only rotated, list it again until its flows have ended.`;
    return access.distrust(author?.service ?? from, reason);
  }
  const sender = signer || from;
  const isInternal = sender === to && from === to;
  return (
    (isInternal ? undefined : access.require(sender, 'send', route)) ??
    (author && author.service !== sender
      ? access.require(sender, 'relay', author.service)
      : undefined)
  );
}
