import { KinoNode } from '../../lib/node/kino-node.js';
import { settingsOf } from '../../lib/node/options.js';
import { RendezvousServer } from '../../lib/core/rendezvous/rendezvous-server.js';
import { Dice } from './dice.js';
import { Machine } from './machine.js';
import { PodNetwork } from './pods.js';
import { VirtualTime } from './virtual-time.js';

const NAMES = [0, 1, 2].map((index) => `rendezvous-${index}.rendezvous`);
const PEER_TIMEOUT_MS = 10_000;
const SERVICE_IP = '10.96.0.10';

/** The rendezvous cluster of the Kubernetes manifests in the docs, in virtual time. */
export class StatefulSet {
  readonly time = new VirtualTime();
  readonly dice: Dice;
  readonly network: PodNetwork;
  readonly pods = new Map<number, { ip: string; server: RendezvousServer; machine: Machine }>();
  /** If set, the pods are behind NAT, and each takes this for its own address. */
  insideIp: string | undefined;
  #ips = 0;

  constructor(seed: number) {
    this.dice = new Dice(seed);
    this.network = new PodNetwork(this.time, this.dice);
    this.network.records.set('kino', [SERVICE_IP]);
    this.network.balancers.set(SERVICE_IP, () => this.#podIps);
  }

  get leaders() {
    return [...this.pods.values()].filter(({ server }) => server.isLeader);
  }

  get #podIps() {
    return Array.from(this.pods.values(), ({ ip }) => ip);
  }

  freshIp() {
    return `10.1.0.${++this.#ips}`;
  }

  async start() {
    await this.time.settle(Promise.all(NAMES.map((_, index) => this.startPod(index))));
    await this.time.run(10_000, () => this.leaders.length > 0);
  }

  startPod(index: number, ip = this.freshIp()) {
    const machine = new Machine(this.time, this.network.at(ip, this.insideIp), this.dice);
    const options = {
      listen: '0.0.0.0:7400',
      advertise: `${NAMES[index]}:7400`,
      cluster: NAMES.map((name) => `${name}:7400`),
      insecure: true,
      network: machine.network,
    };
    const server = new RendezvousServer(options, machine.runtime);
    this.pods.set(index, { ip, server, machine });
    this.network.records.set(NAMES[index], [ip]).set('rendezvous', this.#podIps);
    return server.start();
  }

  /** Ends a pod, and returns the address that it had. The connections of one that vanishes time out. */
  async endPod(index: number, how: 'shutdown' | 'crash' | 'vanish') {
    const { ip, server, machine } = this.pods.get(index)!;
    if (how === 'shutdown') await server.close();
    this.time.after(how === 'vanish' ? PEER_TIMEOUT_MS : 0, () =>
      this.network.memory.crash(server.id),
    );
    machine.isDead = true;
    this.pods.delete(index);
    this.network.delete(ip);
    return ip;
  }

  sleep(durationMs: number) {
    return new Promise<void>((resolve) => this.time.after(durationMs, resolve));
  }

  /** A node in a pod of its own. `isJoined` says whether a leader has it, and `joined` lists each. */
  addNode(rendezvous: string) {
    const machine = new Machine(this.time, this.network.at(this.freshIp()), this.dice);
    const settings = settingsOf({ rendezvous, insecure: true, network: machine.network });
    const node = new KinoNode(settings, machine.runtime);
    const state = { isJoined: false, joined: [] as string[] };
    node.listeners.add('rendezvousConnected', ({ address }) => {
      state.isJoined = true;
      state.joined.push(address);
    });
    node.listeners.add('rendezvousLost', () => (state.isJoined = false));
    void node.announce();
    return state;
  }
}
