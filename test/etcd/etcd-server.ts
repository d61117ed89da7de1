import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freeAddresses } from '../cluster/members.js';
import { closeLater } from '../support/closing.js';
import { until } from '../support/waiting.js';

/** A real etcd on loopback, until the test ends. */
export async function startEtcd() {
  const [hosts, peers] = (await freeAddresses(2)) as [string, string];
  const folder = await mkdtemp(join(tmpdir(), 'kino-etcd-'));
  const flags = [
    `--data-dir=${folder}`,
    `--listen-client-urls=http://${hosts}`,
    `--advertise-client-urls=http://${hosts}`,
    `--listen-peer-urls=http://${peers}`,
    `--initial-advertise-peer-urls=http://${peers}`,
    `--initial-cluster=default=http://${peers}`,
  ];
  let child: ChildProcess | undefined;

  async function isHealthy() {
    if (child!.exitCode !== null) throw new Error(`etcd ended with code ${child!.exitCode}.`);
    return (await fetch(`http://${hosts}/health`).catch(() => undefined))?.ok;
  }

  async function kill() {
    if (child?.kill('SIGKILL')) await once(child, 'exit');
  }
  const loseData = () => rm(folder, { recursive: true, force: true });

  const etcd = closeLater({
    hosts,
    async start(): Promise<void> {
      const env = { PATH: process.env.PATH, ETCD_UNSUPPORTED_ARCH: process.arch };
      child = spawn('etcd', flags, { env, stdio: 'ignore' });
      await once(child, 'spawn').catch((cause) => {
        throw new Error('These tests need etcd: apt-get install etcd-server.', { cause });
      });
      await until(isHealthy);
    },
    signal: (signal: NodeJS.Signals) => void child!.kill(signal),
    kill,
    loseData,
    close: () => kill().then(loseData),
  });
  await etcd.start();
  return etcd;
}

export type Etcd = Awaited<ReturnType<typeof startEtcd>>;
