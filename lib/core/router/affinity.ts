/** FNV-1a over UTF-16 units. Every node must get the same number, so it is part of the protocol. */
function hash(text: string): number {
  let value = 0x811c9dc5;
  for (let index = 0; index < text.length; index++) {
    value = Math.imul(value ^ text.charCodeAt(index), 0x01000193);
  }
  return value;
}

function mix(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  value = Math.imul(value ^ (value >>> 13), 0xc2b2ae35);
  return (value ^ (value >>> 16)) >>> 0;
}

/**
 * Picks the node for a key by highest random weight. The order of the ids does not matter, and when
 * one comes or goes, the only keys that move are those that it wins or held.
 */
export class Affinity {
  readonly #nodes: readonly { id: string; seed: number }[];

  constructor(ids: readonly string[]) {
    this.#nodes = ids.toSorted().map((id) => ({ id, seed: mix(hash(id)) }));
  }

  nodeFor(key: string): string | undefined {
    const keyHash = mix(hash(key));
    let best: string | undefined;
    let bestWeight = -1;
    for (const { id, seed } of this.#nodes) {
      const weight = mix(keyHash ^ seed);
      if (weight > bestWeight) [best, bestWeight] = [id, weight];
    }
    return best;
  }
}
