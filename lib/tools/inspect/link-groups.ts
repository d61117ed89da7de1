import type { KinoStats } from '../../core/monitoring/events.js';

type LinkStats = KinoStats['links'][number];

/** The links of one node that go the same way for the same reason. */
export interface LinkGroup {
  readonly path: LinkStats['path'];
  readonly problem: string | undefined;
  /** The ids of the nodes at their other ends. */
  readonly peers: readonly string[];
}

/** A node of 0.1.0 reports no `path`. */
type ReportedLink = Pick<LinkStats, 'node' | 'state'> & Partial<LinkStats>;

/** Groups a node's open links to the `listed` nodes, which leaves out its links to tools. */
export function linkGroups(
  { links }: { readonly links: readonly ReportedLink[] },
  listed: readonly { readonly id: string }[],
): LinkGroup[] {
  const ids = new Set(listed.map(({ id }) => id));
  const groups = new Map<string, LinkGroup & { peers: string[] }>();
  for (const { node, state, path, pathProblem } of links) {
    if (state === 'opening' || !ids.has(node)) continue;
    const problem = path ? pathProblem : 'its version has no fast path';
    const key = `${path} ${problem}`;
    const group = groups.get(key) ?? { path: path ?? 'zeromq', problem, peers: [] };
    groups.set(key, group);
    if (!group.peers.includes(node)) group.peers.push(node);
  }
  return [...groups.values()];
}
