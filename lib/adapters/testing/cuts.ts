import type { MemoryNetwork } from '../../core/network/memory-network.js';
import type { KinoNode } from '../../node/kino-node.js';

/** Whether `name` is the node's id or its service. No name stands for every node. */
export function isCalled({ id, settings }: KinoNode, name: string | undefined): boolean {
  return name === undefined || id === name || settings.service === name;
}

type Cut = readonly [one: string, other: string | undefined];

/** The cuts of a test network. They go by name, so they hold for nodes that start later too. */
export class Cuts {
  #cuts: Cut[] = [];

  constructor(
    private readonly memory: MemoryNetwork,
    private readonly nodes: ReadonlySet<KinoNode>,
  ) {}

  add(cut: Cut): void {
    this.#cuts.push(cut);
    for (const [a, b] of this.#pairsOf(cut)) this.memory.cut(a, b);
  }

  /** Returns whether there was such a cut. */
  remove([one, other]: Cut): boolean {
    const before = this.#cuts.length;
    const names = other === undefined ? [one] : [one, other];
    this.#cuts = this.#cuts.filter((cut) => !names.every((name) => cut.includes(name)));
    for (const [a, b] of this.#pairsOf([one, other])) this.memory.heal(a, b);
    return this.#cuts.length < before;
  }

  applyTo({ id }: KinoNode): void {
    for (const pair of this.#cuts.flatMap((cut) => this.#pairsOf(cut))) {
      if (pair.includes(id)) this.memory.cut(...pair);
    }
  }

  #pairsOf([one, other]: Cut): [string, string][] {
    const idsOf = (name: string | undefined): string[] =>
      [...this.nodes].filter((node) => isCalled(node, name)).map(({ id }) => id);
    return idsOf(one).flatMap((a) =>
      idsOf(other)
        .filter((b) => b !== a)
        .map((b): [string, string] => [a, b]),
    );
  }
}
