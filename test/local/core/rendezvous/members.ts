import { RendezvousModule, RendezvousServer, ServerKino } from 'nestjs-kino';
import type { ClientKino, KinoOptions, RendezvousOptions } from 'nestjs-kino';
import { startLoad } from '../../node/processes/workers.js';
import { closeLater } from '../../../support/closing.js';
import { compile, startApp } from '../../../support/cluster.js';
import { answering } from '../../../support/handlers.js';
import { occupyPort } from '../../../support/ports.js';
import { ask, range } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

/** Loopback addresses that differ, and that nothing listens on. */
export async function freeAddresses(count: number) {
  const held = await Promise.all(range(count).map(() => occupyPort()));
  await Promise.all(held.map(({ release }) => release()));
  return held.map(({ address }) => address);
}

/** A rendezvous in this process, until the test ends. */
export async function startMember(options: RendezvousOptions) {
  const module = await compile({ imports: [RendezvousModule.forRoot(options)] });
  await module.init();
  const server = module.get(RendezvousServer);
  return closeLater({ server, address: server.address, close: () => module.close() });
}

export type Member = Awaited<ReturnType<typeof startMember>>;

export const leadersAmong = (members: Member[]) => members.filter(({ server }) => server.isLeader);

/** Waits for a leader. Fails if there are two. */
export async function electedAmong(members: Member[]) {
  const leader = await until(() => {
    const [first, second] = leadersAmong(members);
    if (second) throw new Error(`Both ${first!.address} and ${second.address} lead.`);
    return first;
  });
  return { leader, followers: members.filter((member) => member !== leader) };
}

/** Starts a member at each address, and waits for their leader. */
export async function startMembers(cluster: string[], options: RendezvousOptions = {}) {
  const members = await Promise.all(
    cluster.map((listen) => startMember({ listen, cluster, ...options })),
  );
  return { cluster, members, ...(await electedAmong(members)) };
}

/** An app that answers its own name with its node's id, and keeps each rendezvous that it joined. */
export async function startNode(service: string, options: KinoOptions) {
  const joined: string[] = [];
  // Calls can come before `startApp` has returned.
  let id: string;
  const app = await startApp({
    options: { service, routeTimeoutMs: 15_000, ...options },
    controllers: [answering(service, () => id)],
    configure(nest) {
      id = nest.get(ServerKino).nodeId;
      nest.on('rendezvousConnected', ({ address }: { address: string }) => joined.push(address));
    },
  });
  return closeLater({ ...app, joined });
}

let newcomers = 0;

/** Starts a node of a new service, which only a working rendezvous can tell `caller` of, and calls it. */
export async function callNewcomer(caller: ClientKino, options: KinoOptions) {
  const service = `newcomer${++newcomers}`;
  const node = await startNode(service, options);
  const reply = await ask(caller, service);
  if (reply !== node.id) throw new Error(`${reply} answered in place of ${node.id}.`);
  await node.close();
  return node;
}

/** A few calls at a time until the test ends. `flowing` waits for more of them to be answered. */
export function keepCalling(client: ClientKino, pattern: string) {
  const load = startLoad(client, pattern, 4);
  closeLater({ close: load.stop });
  async function flowing() {
    const wanted = load.replies.length + 20;
    await until(() => load.replies.length >= wanted || load.errors.length > 0);
  }
  return { ...load, flowing };
}
