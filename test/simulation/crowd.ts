import { MemoryNetwork } from 'nestjs-kino/testing';
import { KinoNode } from '../../lib/node/kino-node.js';
import { settingsOf } from '../../lib/node/options.js';
import { RendezvousServer } from '../../lib/core/rendezvous/rendezvous-server.js';
import { answering } from './answering.js';
import { Dice } from './dice.js';
import { Machine } from './machine.js';
import { VirtualTime } from './virtual-time.js';

export const MEMBERS = ['127.0.0.1:7401', '127.0.0.1:7402', '127.0.0.1:7403'];

/** A real rendezvous cluster and any number of real nodes, in virtual time. */
export class Crowd {
  readonly time = new VirtualTime();
  readonly dice: Dice;
  readonly network: MemoryNetwork;
  readonly servers = new Map<string, { server: RendezvousServer; machine: Machine }>();
  readonly nodes: { node: KinoNode; machine: Machine }[] = [];

  constructor(seed: number, maxLatencyMs: number) {
    const dice = (this.dice = new Dice(seed));
    // Whole milliseconds, so that a crowd's frames share moments and the run stays quick.
    this.network = new MemoryNetwork({
      clock: this.time,
      latencyMs: () => dice.between(1, maxLatencyMs),
    });
  }

  get leaders() {
    return [...this.servers]
      .filter(([, { server }]) => server.isLeader)
      .map(([address]) => address);
  }

  async startServer(listen: string) {
    const machine = new Machine(this.time, this.network, this.dice);
    const server = new RendezvousServer(
      { listen, cluster: MEMBERS, network: machine.network },
      machine.runtime,
    );
    this.servers.set(listen, { server, machine });
    await server.start();
  }

  async startCluster() {
    await this.time.settle(Promise.all(MEMBERS.map((member) => this.startServer(member))));
    await this.time.run(10_000, () => this.leaders.length > 0);
  }

  crashServer(address: string) {
    const { server, machine } = this.servers.get(address)!;
    this.servers.delete(address);
    machine.isDead = true;
    this.network.crash(server.id);
  }

  /** A node whose routes are `name/0`, `name/1` and so on. Each answers with the node's id. */
  addNode(name: string, routes: number, rendezvous: string[] = MEMBERS) {
    const machine = new Machine(this.time, this.network, this.dice);
    const node = new KinoNode(
      settingsOf({ rendezvous, service: name, network: machine.network }),
      machine.runtime,
    );
    node.addHandlers(
      Array.from({ length: routes }, (_, index) => answering(`${name}/${index}`, () => node.id)),
    );
    this.nodes.push({ node, machine });
    void node.announce();
    return node;
  }

  call(from: KinoNode, route: string) {
    return from.messenger.ask({ route, value: 0, options: {} }, 'value');
  }
}
