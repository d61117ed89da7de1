import type { ClientKino } from 'nestjs-kino';
import type { Inspection, WorkerSettings } from '../../../fixtures/worker.js';
import { useCluster } from '../../../support/cluster.js';
import { startFixture } from '../../../support/processes.js';
import { ask } from '../../../support/traffic.js';

/** Runs the worker fixture, and waits until `client` can send to it. */
export async function startWorker(client: ClientKino, settings: WorkerSettings) {
  const child = startFixture('worker', { service: 'worker', ...settings });
  const id = await child.report<string>('ready');
  const direct = client.with({ node: id });
  await direct.waitForRoutes(['ping']);
  return Object.assign(child, {
    id,
    /** The client's view that sends to this worker alone. */
    direct,
    inspect: () => ask<Inspection>(direct, 'inspect'),
    resume: () => ask(direct, 'resume'),
  });
}

/** A rendezvous in this process, for workers in processes of their own. */
export function useWorkers() {
  const cluster = useCluster('zeromq');
  return Object.assign(cluster, {
    worker: (client: ClientKino, settings: WorkerSettings = {}) =>
      startWorker(client, { rendezvous: cluster.options.rendezvous, ...settings }),
  });
}

/** Keeps `inFlight` calls going until `stop`. Each sends the next number. */
export function startLoad(client: ClientKino, pattern: string, inFlight = 20) {
  const replies: any[] = [];
  const errors: unknown[] = [];
  let sent = 0;
  const stopping = new AbortController();
  const callers = Array.from({ length: inFlight }, async () => {
    // The first error ends the load, which would otherwise outlive a test that has failed.
    while (!stopping.signal.aborted && errors.length === 0) {
      await ask(client, pattern, sent++).then(
        (reply) => replies.push(reply),
        (error) => errors.push(error),
      );
    }
  });
  async function stop() {
    stopping.abort();
    await Promise.all(callers);
    return { sent, errors };
  }
  return { replies, errors, stop };
}
