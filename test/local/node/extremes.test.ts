import { setImmediate as nextTurn } from 'node:timers/promises';
import { ClientKino, create } from 'nestjs-kino';
import { MemoryNetwork } from 'nestjs-kino/testing';
import { expect, it } from 'vitest';
import { Scheduler, TaskQueue } from '../../../lib/core/actors/scheduler.js';
import type { Network } from '../../../lib/core/network/network.js';
import { systemRuntime } from '../../../lib/core/runtime/runtime.js';
import { closeLater } from '../../support/closing.js';
import { startApp, startRendezvous } from '../../support/cluster.js';
import { logs, recordingLogger } from '../../support/logs.js';
import { handles } from '../../support/scripted.js';
import { Charge, Order, range } from '../../support/traffic.js';
import { until } from '../../support/waiting.js';

/** A network in memory, whose hosts a test can alter. */
async function startNetwork(
  alter: (host: Awaited<ReturnType<Network['attach']>>) => object = () => ({}),
) {
  const memory = new MemoryNetwork();
  const { address: rendezvous } = closeLater(await startRendezvous({ network: memory }));
  const network: Network = {
    attach: (settings) => memory.attach(settings).then((host) => ({ ...host, ...alter(host) })),
  };
  return { rendezvous, network };
}

it('sends on 150,000 messages that one handler returns', async () => {
  let charged = 0;
  const many = () => range(150_000).map((id) => create(Charge, { id }));
  const controllers = [handles(Order, many), handles(Charge, () => void charged++)];
  const { hub, deadLetters } = closeLater(await startApp({ controllers }));
  await hub.sendOneWay(new Order());
  await until(() => charged === 150_000 || deadLetters.length > 0, 25_000);
  expect(deadLetters).toEqual([]);
});

it('refuses the subscription that would not fit its registration, and announces many in few registrations', async () => {
  let sentBytes = 0;
  const options = await startNetwork((host) => ({
    dial: (...args: Parameters<typeof host.dial>) => {
      const connection = host.dial(...args);
      const send = (frame: Buffer) => ((sentBytes += frame.length), connection.send(frame));
      return { send, close: () => connection.close() };
    },
  }));
  const { hub } = closeLater(await startApp({ options: { ...options, service: 'feed' } }));
  const errors: any[] = [];
  for (const n of range(600)) {
    hub.observe(`${n}`.padEnd(8_000, '.')).subscribe({ error: (error) => errors.push(error) });
    await nextTurn();
  }
  expect(new Set(errors.map(({ code }) => code))).toEqual(new Set(['TOO_LARGE']));
  // One record for each pattern would add up to more than a gigabyte.
  expect(sentBytes).toBeLessThan(40e6);
  const client = closeLater(new ClientKino(options));
  await until(() => client.nodes()[1]?.routes.length === 600 - errors.length);
});

it('joins although its rendezvous resolves late and its port is taken at first', async () => {
  const failures = { resolve: 1, listen: 2 };
  const options = await startNetwork((host: any) =>
    Object.fromEntries(
      (['resolve', 'listen'] as const).map((step) => [
        step,
        (...args: unknown[]) =>
          failures[step]-- > 0 ? Promise.reject(new Error(`No ${step}.`)) : host[step](...args),
      ]),
    ),
  );
  const client = closeLater(new ClientKino({ ...options, insecure: true }));
  const statuses: string[] = [];
  client.status.subscribe((status) => statuses.push(status));
  await client.connect();
  await until(() => statuses.includes('connected'));
  expect(logs).toContain('warn: No listen. This node keeps trying.');
});

it('starts no node for a question to a client that is closed', async () => {
  let attached = 0;
  const client = new ClientKino(await startNetwork(() => (attached++, {})));
  await client.connect();
  const { nodeId } = client;
  await client.close();
  expect([client.stats().node, client.nodeId, client.nodes()[0]!.id]).toEqual([
    nodeId,
    nodeId,
    nodeId,
  ]);
  await nextTurn();
  expect(attached).toBe(1);
});

it('goes on scheduling after a task has thrown', async () => {
  const { clock, log } = systemRuntime(recordingLogger);
  const [scheduler, queue] = [new Scheduler(clock, log), new TaskQueue()];
  scheduler.add(queue, { start: () => JSON.parse('{') });
  await until(() => logs.length > 0);
  await new Promise<void>((start) => scheduler.add(queue, { start }));
  expect(logs).toEqual([expect.stringContaining('error: A message could not be started')]);
});
