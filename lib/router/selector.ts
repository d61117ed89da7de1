import { is, parseChecked } from '../link/bytes.js';
import type { Audience } from '../message/envelope.js';

/** Which of a route's targets a message may go to. */
export interface Selector {
  readonly audience: Audience;
  readonly service?: string | undefined;
  readonly node?: string | undefined;
  /** Only nodes with fewer bridges than this on the way. It falls at each, so no message can loop. */
  readonly within?: number | undefined;
}

/** What a channel to a bridge asks of it. Each has its own credit, as it would without the bridge. */
export interface RelayOrder extends Selector {
  readonly route: string;
  readonly within: number;
}

const RELAY = '\u0003';

export function relayChannel({ route, audience, service, node, within }: RelayOrder): string {
  return RELAY + JSON.stringify({ route, audience, service, node, within });
}

const isName = (value: unknown): boolean => value === undefined || is.text(value);
const isRelayOrder = is.shaped<RelayOrder>({
  route: is.text,
  audience: (audience) => [0, 1, 2, 3].includes(audience as number),
  service: isName,
  node: isName,
  within: is.count,
});

/** Throws a `ProtocolError` if the name is a malformed order. */
export function relayOrderOf(channel: string): RelayOrder | undefined {
  return channel.startsWith(RELAY)
    ? parseChecked(channel.slice(1), 'a channel', isRelayOrder)
    : undefined;
}

/** The route that a channel carries. */
export function routeOfChannel(channel: string): string {
  return relayOrderOf(channel)?.route ?? channel;
}
