import { REFUSED } from '../../core/network/network.js';
import type { Peer } from '../../core/router/peer.js';
import type { NodeApi } from '../../node/node-api.js';
import type { NodeInfo } from '../../node/stats.js';
import { WINDOW_MS } from './activity.js';

/** A replica that has gone within the last minute. */
export interface GoneReplica {
  readonly id: string;
  readonly service: string;
  readonly address: string;
  /** It went without a goodbye, as in a crash. */
  readonly isLost: boolean;
  readonly agoMs: number;
}

/** Follows the nodes that have answered a tool, to tell when one has gone and whether it said goodbye. */
export class Attendance {
  /** The router forgets a peer that is no longer listed, so each is kept here until its going is noted. */
  readonly #answered = new Map<string, { node: NodeInfo; peer: Peer }>();
  #gone: (Omit<GoneReplica, 'agoMs'> & { at: number })[] = [];
  /** Nodes that have gone, and that the directory lists still. */
  #stale = new Set<string>();

  constructor(private readonly tool: NodeApi) {}

  answered(node: NodeInfo): void {
    this.#answered.set(node.id, { node, peer: this.#peerOf(node) });
  }

  /**
   * The `listed` nodes that have not gone. While the rendezvous is down, nobody takes a node off the
   * list, so the tool goes by its own connections.
   */
  present(listed: readonly NodeInfo[]): NodeInfo[] {
    this.#stale = new Set(listed.filter((node) => this.#hasGone(node)).map(({ id }) => id));
    const present = listed.filter(({ id, via }) => !this.#stale.has(via ?? id));
    const ids = new Set(present.map(({ id }) => id));
    const at = this.tool.runtime.clock.now();
    for (const [id, { node, peer }] of this.#answered) {
      if (ids.has(id)) continue;
      this.#answered.delete(id);
      const { service, address } = node;
      // Nameless clients come and go as a matter of course.
      if (service) this.#gone.push({ id, service, address, isLost: peer.state !== 'left', at });
    }
    this.#gone = this.#gone.filter(
      (each) => !ids.has(each.id) && at - each.at < WINDOW_MS.failures,
    );
    return present;
  }

  gone(): GoneReplica[] {
    const now = this.tool.runtime.clock.now();
    return this.#gone.map(({ at, ...replica }) => ({ ...replica, agoMs: now - at }));
  }

  #hasGone(node: NodeInfo): boolean {
    if (node.via) return false;
    const { state, link, outage } = this.#peerOf(node);
    if (state === 'left') return link === undefined;
    if (this.#stale.has(node.id)) return state !== 'connected';
    // An address that has never answered may only be out of this tool's reach.
    const isRefused = outage?.reason === REFUSED && this.#answered.has(node.id);
    return isRefused && this.tool.router.directory.outage !== undefined;
  }

  #peerOf({ id, address }: NodeInfo): Peer {
    return this.tool.router.peers.of({ id, address, service: '' });
  }
}
