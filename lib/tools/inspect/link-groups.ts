import type { KinoStats } from '../../core/monitoring/events.js';

type LinkStats = KinoStats['links'][number];

/** The links of one node that go the same way for the same reason. */
export interface LinkGroup {
  readonly path: LinkStats['path'];
  readonly problem: string | undefined;
  /** The ids of the nodes at their other ends. */
  readonly peers: readonly string[];
}

/** Groups a node's open links to the `listed` nodes, which leaves out its links to tools. */
export function linkGroups(
  { links }: Pick<KinoStats, 'links'>,
  listed: readonly { readonly id: string }[],
): LinkGroup[] {
  const ids = new Set(listed.map(({ id }) => id));
  const groups = new Map<string, LinkGroup & { peers: string[] }>();
  for (const { node, state, path, pathProblem: problem } of links) {
    if (state === 'opening' || !ids.has(node)) continue;
    const key = `${path} ${problem}`;
    const group = groups.get(key) ?? { path, problem, peers: [] };
    groups.set(key, group);
    if (!group.peers.includes(node)) group.peers.push(node);
  }
  return [...groups.values()];
}
