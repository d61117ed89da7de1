import type { Distribution } from '../../core/message/envelope.js';
import { type MessageClass } from '../../core/message/message-class.js';
import { isTypedRoute, routeName, withoutPartition } from '../../core/message/route.js';
import type { NodeDescription } from '../../core/rendezvous/offer.js';
import { waitFor } from '../../core/runtime/wait.js';
import type { NodeApi } from '../../node/node-api.js';
import { parseJson } from '../../core/runtime/json-input.js';
import { callOptionsOf, type MessageFlags } from './message-flags.js';
import { readPayload } from './payload-input.js';
import { ambiguous, lookUp, matchesOf, wantedBy, withBarred } from '../messages/route-lookup.js';
import type { Composed } from '../messages/replies.js';
import { classNamed } from '../messages/typed-names.js';
import { withNetwork } from './session.js';

/**
 * The route is known to have a handler, so this only limits the wait for a node that cannot be
 * reached.
 */
const ROUTE_TIMEOUT_MS = 2_000;

/** A message as the command line gives it. */
export interface Order {
  readonly pattern: string;
  readonly payload: string | undefined;
  readonly distribution: Distribution;
  readonly flags: MessageFlags;
}

/** Joins the network, and runs `use` with the message. */
export async function withMessage(
  order: Order,
  use: (composed: Composed) => Promise<void>,
): Promise<void> {
  const { pattern, payload, distribution, flags } = order;
  const { codec, listen, advertise, wait = 0 } = flags;
  const options = callOptionsOf(flags);
  if (distribution === 'broadcast' && options.node !== undefined) {
    throw new Error('A broadcast goes to every node. For one node, use "kino emit --node".');
  }
  const source = await readPayload(payload, flags.file);
  // A mistake in the JSON is worth knowing of whatever the state of the network.
  parseJson(source, { allowsBigint: true });

  const compose = async (tool: NodeApi): Promise<Composed> => {
    const { router, codecs } = tool;
    const { clock } = tool.runtime;
    const nodes = (): NodeDescription[] => router.directory.others();
    const wanted = wantedBy(pattern, distribution !== 'unicast', nodes());
    await waitFor(clock, wait, () => typeof lookUp(wanted, options, nodes()) === 'string');
    let route = lookUp(wanted, options, nodes());
    // If its only handler lacks its right, the router is left to say so.
    if (typeof route !== 'string') route = lookUp(wanted, options, nodes().map(withBarred));
    if (typeof route !== 'string') throw route;
    const value = parseJson(source, { allowsBigint: codecs.forRoute(route) === 'msgpack' });
    const expect = (flags.expect ?? []).map((name) => classFor(name, nodes()));
    return { tool, message: { route, value, options }, expect };
  };
  const settings = { codec, listen, advertise, routeTimeoutMs: ROUTE_TIMEOUT_MS };
  await withNetwork(flags, async (tool) => use(await compose(tool)), settings);
}

/**
 * An expected message seldom has a handler whose route shows its version. The default is 1, as in
 * `@KinoMessage`.
 */
function classFor(name: string, nodes: readonly NodeDescription[]): MessageClass {
  const matches = matchesOf({ name, mayBeTyped: true, isEvent: true }, nodes);
  const [known, ...others] = new Set(matches.filter(isTypedRoute).map(withoutPartition));
  if (others.length > 0) throw ambiguous(name, [known!, ...others]);
  return classNamed(known ? routeName(known) : name);
}
