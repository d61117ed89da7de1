import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { KinoOptions } from 'nestjs-kino';
import { describe, expect, it, onTestFinished } from 'vitest';
import { useCluster } from '../../../support/cluster.js';
import { answering } from '../../../support/handlers.js';
import { startLimitedFixture } from '../../../support/limited-process.js';
import { ask } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';

const cluster = useCluster('zeromq');
const LISTENERS = ['node', 'rendezvous'] as const;

async function startStarved(options: KinoOptions = {}) {
  const client = await cluster.client(options);
  const { rendezvous } = cluster.options;
  const child = startLimitedFixture('starved', { rendezvous, ...options });
  await until(() => client.nodes().some(({ routes }) => routes.length > 0));
  const addresses = await ask<Record<string, string>>(client, 'addresses');
  const portOf = (listener: string) => Number(addresses[listener]!.split(':')[1]);
  return { client, child, portOf };
}

describe.skipIf(process.platform === 'win32')('a process', () => {
  it('with 0 to 8 descriptors free dials or says why not, and recovers', async () => {
    const { client, child } = await startStarved({ routeTimeoutMs: 300 });
    const outcomes: string[] = [];
    for (let free = 0; free <= 8; free++) {
      const { id } = await cluster.app('peer', { controllers: [answering('ping', () => 'pong')] });
      await ask(client, 'starve', free);
      outcomes.push(await ask(client, 'call', id));
      expect(await ask(client, 'release')).toBe('released');
      await until(async () => (await ask(client, 'call', id)) === 'pong');
    }
    const refusal = expect.stringMatching(/^UNAVAILABLE: .*file descriptors free \(EMFILE\)/);
    expect(outcomes).toEqual([...Array(4).fill(refusal), ...Array(5).fill('pong')]);
    expect(await child.stop('SIGTERM')).toEqual({ code: null, signal: 'SIGTERM' });
  });

  it('with no descriptor free still shuts down', async () => {
    const { client, child } = await startStarved();
    await ask(client, 'starve', 0);
    expect(await child.stop('SIGTERM')).toEqual({ code: null, signal: 'SIGTERM' });
  });

  it.each(LISTENERS)(
    'keeps answering while its %s cannot accept a connection',
    async (listener) => {
      const { client, portOf } = await startStarved();
      // Again and again, since the first calls may still free a descriptor.
      for (let count = 0; count < 50; count++) await ask(client, 'starve', 0);
      const waiting = connect(portOf(listener), '127.0.0.1');
      onTestFinished(() => void waiting.destroy());
      await once(waiting, 'connect');
      const hasty = client.with({ timeoutMs: 2_000 });
      for (let count = 0; count < 50; count++)
        expect(await ask(hasty, 'starve', 0)).toBe('starved');
      expect(waiting.readableLength).toBe(0);

      await ask(client, 'release');
      const [greeting] = await once(waiting, 'data');
      expect(greeting[0]).toBe(0xff);
    },
  );

  it.each(LISTENERS)(
    'that is blocked keeps its links through 1,000 probes of its %s',
    async (listener) => {
      const { client, portOf } = await startStarved({ peerTimeoutMs: 1_500 });
      const folder = mkdtempSync(join(tmpdir(), 'kino-'));
      onTestFinished(() => rmSync(folder, { recursive: true }));
      const file = join(folder, 'blocked');
      const reply = ask(client, 'block', { file, durationMs: 2_000 });
      await until(() => existsSync(file));
      for (let count = 0; count < 1_000; count++) {
        const probe = connect(portOf(listener), '127.0.0.1');
        await once(probe, 'connect');
        probe.destroy();
      }
      rmSync(file);
      expect(await reply).toBe('unblocked');
    },
  );
});
