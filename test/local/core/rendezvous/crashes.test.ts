import { describe, expect, it } from 'vitest';
import { startWorker } from '../../node/processes/workers.js';
import { startKino } from '../../../support/processes.js';
import { until } from '../../../support/waiting.js';
import { callNewcomer, freeAddresses, keepCalling, startNode } from './members.js';

const secret = 'the secret of this network';

/** Three `kino rendezvous`, a worker in a fourth process, and calls to it from this one. */
async function startLoadedCluster() {
  const cluster = await freeAddresses(3);
  const start = (address: string) =>
    startKino(['rendezvous', '--listen', address, '--cluster', cluster.join()], {
      KINO_SECRET: secret,
    });
  const members = new Map(cluster.map((address) => [address, start(address)]));
  const options = { rendezvous: cluster, secret };
  const caller = await startNode('caller', options);
  const worker = await startWorker(caller.client, options);
  const load = keepCalling(caller.client, 'ping');
  await load.flowing();

  return {
    cluster,
    members,
    caller,
    load,
    async restart(address: string) {
      members.set(address, start(address));
      await members.get(address)!.line(/listening on/);
    },
    async expectService() {
      await callNewcomer(caller.client, options);
      await load.flowing();
      expect(load.errors).toEqual([]);
      expect(new Set(load.replies)).toEqual(new Set([worker.id]));
    },
  };
}

describe('a cluster of processes under load', { timeout: 90_000 }, () => {
  it('fails no call and takes new nodes when each member is killed, and then all three', async () => {
    const { cluster, members, caller, load, restart, expectService } = await startLoadedCluster();
    const spared = new Set(cluster);
    while (spared.size > 0) {
      // The leader whenever it has not had its turn, since that is the harder case.
      const victim = [caller.joined.at(-1)!, ...spared].find((address) => spared.has(address))!;
      spared.delete(victim);
      await members.get(victim)!.stop('SIGKILL');
      await expectService();
      await restart(victim);
    }

    await Promise.all([...members.values()].map((member) => member.stop('SIGKILL')));
    await load.flowing();
    await Promise.all(cluster.map(restart));
    await expectService();
  });

  it('replaces a leader that is frozen, which steps down when it wakes', async () => {
    const { members, caller, expectService } = await startLoadedCluster();
    const frozen = members.get(caller.joined.at(-1)!)!;
    frozen.signal('SIGSTOP');
    await expectService();

    frozen.signal('SIGCONT');
    await until(() => frozen.stdout.at(-1)?.endsWith('no longer leads the cluster'));
    await expectService();
  });
});
