import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Etcd3, type IOptions } from 'etcd3';
import { freeAddresses } from '../local/core/rendezvous/members.js';
import { closeLater } from '../support/closing.js';
import { skipIfUnsupported } from '../support/processes.js';
import { until } from '../support/waiting.js';

interface Setup {
  flags?: string[];
  /** What a client needs if the flags turn TLS on. */
  credentials?: IOptions['credentials'];
}

/** A real etcd on loopback, until the test ends. */
export async function startEtcd(setup: Setup = {}) {
  return (await startEtcdCluster(await freeAddresses(1), setup))[0]!;
}

/** A real etcd cluster that serves clients at these addresses, until the test ends. */
export async function startEtcdCluster(addresses: string[], setup: Setup = {}) {
  const peers = (await freeAddresses(2 * addresses.length))
    .filter((peer) => !addresses.includes(peer))
    .slice(0, addresses.length);
  const cluster = peers.map((peer, index) => `m${index}=http://${peer}`).join();
  const members = await Promise.all(
    addresses.map((hosts, index) =>
      prepareMember(hosts, setup.credentials, [
        `--name=m${index}`,
        `--listen-peer-urls=http://${peers[index]}`,
        `--initial-advertise-peer-urls=http://${peers[index]}`,
        `--initial-cluster=${cluster}`,
        ...(setup.flags ?? []),
      ]),
    ),
  );
  await Promise.all(members.map((member) => member.start()));
  return members;
}

async function prepareMember(hosts: string, credentials: Setup['credentials'], more: string[]) {
  const folder = await mkdtemp(join(tmpdir(), 'kino-etcd-'));
  const url = `${credentials ? 'https' : 'http'}://${hosts}`;
  const flags = [
    `--data-dir=${folder}`,
    `--listen-client-urls=${url}`,
    `--advertise-client-urls=${url}`,
    ...more,
  ];
  let child: ChildProcess | undefined;

  /** Runs `work` with a client that shares no code with the one under test. */
  async function admin<T>(work: (client: Etcd3) => Promise<T>, auth?: IOptions['auth']) {
    const client = new Etcd3({ hosts, credentials, auth });
    return work(client).finally(() => client.close());
  }
  const status = () => admin((client) => client.maintenance.status());

  async function hasLeader() {
    if (child!.exitCode !== null) throw new Error(`etcd ended with code ${child!.exitCode}.`);
    return status().then(
      ({ leader }) => leader !== '0',
      () => false,
    );
  }

  async function kill() {
    if (child?.kill('SIGKILL')) await once(child, 'exit');
  }
  const loseData = () => rm(folder, { recursive: true, force: true });

  return closeLater({
    hosts,
    async start(): Promise<void> {
      const env = { PATH: process.env.PATH, ETCD_UNSUPPORTED_ARCH: process.arch };
      child = spawn('etcd', flags, { env, stdio: 'ignore' });
      await once(child, 'spawn').catch((cause) => {
        throw new Error('These tests need etcd: apt-get install etcd-server.', { cause });
      });
      await until(hasLeader);
    },
    admin,
    leadsEtcd: () => status().then(({ leader, header }) => leader === header.member_id),
    signal: (signal: NodeJS.Signals) => (skipIfUnsupported(signal), void child!.kill(signal)),
    kill,
    loseData,
    close: () => kill().then(loseData),
  });
}

export type Etcd = Awaited<ReturnType<typeof startEtcd>>;
