import type { Picture } from '../inspect/survey.js';
import type { BlockedView, DeadLetterView, Excerpt } from './view.js';

const MAX_ITEMS = 50;

/** The longest queue first. */
export function blockedOf(picture: Picture): BlockedView[] {
  const serviceOf = servicesByNode(picture);
  const endAt = (node: string) => ({ node, service: serviceOf.get(node) ?? '' });
  return picture.blocked
    .map(({ from, to, ...channel }) => ({ ...channel, from: endAt(from), to: endAt(to) }))
    .toSorted((a, b) => b.waiting - a.waiting);
}

/** Dead letters of one kind share an entry, so that a flood of them does not hide the rest. */
export function deadLettersOf(picture: Picture): Excerpt<DeadLetterView> {
  const serviceOf = servicesByNode(picture);
  const kinds = new Map<string, DeadLetterView>();
  for (const { at, code, route, reason, node } of picture.deadLetters) {
    const service = serviceOf.get(node) ?? '';
    const key = JSON.stringify([code, route, service]);
    const newest = kinds.get(key) ?? { at, code, route, reason, service, times: 0 };
    kinds.set(key, { ...newest, times: newest.times + 1 });
  }
  return { ...excerptOf([...kinds.values()]), total: picture.deadLetters.length };
}

export function excerptOf<Item>(items: readonly Item[]): Excerpt<Item> {
  return { total: items.length, items: items.slice(0, MAX_ITEMS) };
}

function servicesByNode({ nodes }: Picture): Map<string, string | undefined> {
  return new Map(nodes.map(({ id, service }) => [id, service]));
}
