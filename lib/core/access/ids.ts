/*
 * Every id starts with the name of the service that has made it. So a link that proves a service also
 * limits the ids that can come over it, and no member can make another's `messageId`.
 */

/** What a node without a service has in its id. */
export const NAMELESS = 'client';

/** A dash and 12 hexadecimal digits. */
const SUFFIX_LENGTH = 13;
const NODE = /^-[\da-f]{12}$/;
const SENDER = /^(?:-[\da-f]{12}(?:-thread-[\da-f]{12})?$|\/)/;

/** The name that a node's id starts with. */
export function nameIn(nodeId: string): string {
  return nodeId.slice(0, -SUFFIX_LENGTH);
}

export function isNodeOf(service: string, id: string): boolean {
  return nameIn(id) === (service || NAMELESS) && NODE.test(id.slice(-SUFFIX_LENGTH));
}

/** Whether it is the id of one of a service's nodes or threads, or one that it gives a durable message. */
export function isSenderOf(service: string, id: string): boolean {
  const name = service || NAMELESS;
  return id.startsWith(name) && SENDER.test(id.slice(name.length));
}
