import { greeting } from '../../core/link/greeting.js';
import { dialAddress, formatAddress, type Address } from '../../core/network/address.js';
import type { Host } from '../../core/network/network.js';
import { zmqNetwork } from '../../core/network/zmq/zmq-network.js';
import { readWelcome, type Welcome } from '../../core/rendezvous/protocol.js';
import { describeError } from '../../core/runtime/log.js';
import type { NodeApi } from '../../node/node-api.js';

type ProbeResult =
  { welcome: Welcome; problem?: undefined } | { welcome?: undefined; problem: string };

export type Probe = { readonly address: string } & ProbeResult;

/** Greets each rendezvous of a tool's settings and each member that they name, and registers at none. */
export async function probeRendezvous(tool: NodeApi, timeoutMs: number): Promise<Probe[]> {
  const { id: owner, settings, runtime } = tool;
  const { network = zmqNetwork, rendezvous = [], secret, credential, peerTimeoutMs } = settings;
  const secrets = secret?.() ?? [];
  const host = await network.attach({
    owner,
    secrets,
    credential,
    timeoutMs: peerTimeoutMs,
    log: runtime.log,
  });
  const probe = async (address: Address): Promise<ProbeResult> => {
    const ips = await host.resolve(address);
    const answers = await Promise.all(ips.map((ip) => greet(tool, host, ip, timeoutMs)));
    // A name such as localhost may have one address that answers and one that does not.
    const problems = new Set(answers.map(({ problem }) => problem));
    return (
      answers.find(({ welcome }) => welcome?.isLeader) ??
      answers.find(({ welcome }) => welcome) ?? { problem: [...problems].join('; or ') }
    );
  };
  const probeAll = (addresses: readonly Address[]): Promise<Probe[]> =>
    Promise.all(
      addresses.map(async (address) => ({
        address: formatAddress(address),
        ...(await probe(address).catch((error) => ({ problem: describeError(error) }))),
      })),
    );
  const given = await probeAll(rendezvous);
  const named = new Set(given.flatMap(({ welcome }) => welcome?.members ?? []));
  for (const { address } of given) named.delete(address);
  return [...given, ...(await probeAll(Array.from(named, (name) => dialAddress(name, 'member'))))];
}

function greet(tool: NodeApi, host: Host, ip: Address, timeoutMs: number): Promise<ProbeResult> {
  const { clock } = tool.runtime;
  const { service, rendezvousKeys } = tool.router.access;
  return new Promise((resolve) => {
    const end = (answer: ProbeResult): void => {
      timer.cancel();
      connection.close();
      resolve(answer);
    };
    const timer = clock.after(timeoutMs, () => end({ problem: 'it does not answer' }));
    const connection = host.dial(
      ip,
      {
        closed: (problem) => end({ problem }),
        frame(frame) {
          try {
            end({ welcome: readWelcome(frame) });
          } catch (error) {
            end({ problem: describeError(error) });
          }
        },
      },
      rendezvousKeys,
    );
    connection.send(greeting('rendezvous', { node: { id: tool.id, service, address: '' } }));
  });
}
