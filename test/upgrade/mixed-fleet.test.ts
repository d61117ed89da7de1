import { setImmediate } from 'node:timers/promises';
import { ActorResult, create } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { Arrived, Relay } from '../fixtures/messages.js';
import { run } from '../local/tools/cli/kino.js';
import { closeLater } from '../support/closing.js';
import { startApp, startRendezvous } from '../support/cluster.js';
import { logs } from '../support/logs.js';
import { answers, handles } from '../support/scripted.js';
import { ask, range, readAll, tell } from '../support/traffic.js';
import { until } from '../support/waiting.js';
import { startReleased, startReleasedRendezvous } from './released.js';

const step = handles(Relay, ({ index, path: [to, ...path] }) =>
  to ? ActorResult.to(create(Relay, { index, path }), { to }) : create(Arrived, { index }),
);

describe.each([
  ['released', undefined],
  ['current', undefined],
  ['current', 'a secret for a mixed fleet'],
])('released and current nodes, at a %s rendezvous with the secret %j', (version, secret) => {
  async function startFleet() {
    const { address: rendezvous } =
      version === 'released'
        ? await startReleasedRendezvous(secret)
        : closeLater(await startRendezvous({ secret }));
    const options = { rendezvous, secret };
    const startOld = async () => {
      const child = startReleased('worker', { ...options, service: 'old' });
      await child.report('ready');
      return child;
    };
    const old = await startOld();
    const controllers = [step, answers('echo', (data) => data)];
    const app = closeLater(
      await startApp({ options: { ...options, service: 'new' }, controllers }),
    );
    return { ...app, options, old, startOld };
  }

  it('call each other, under load and in both directions', async () => {
    const { client, hub, options, old } = await startFleet();
    const calls = await Promise.all(range(3_000).map((index) => ask(client, 'call', index)));
    expect(calls.map(({ index }) => index)).toEqual(range(3_000));
    const { values } = await readAll(client.stream('download', { count: 300, bytes: 10_000 }));
    expect(values).toHaveLength(300);
    const flows = range(500).map((index) =>
      hub.request(create(Relay, { index, path: ['new', 'old', 'new'] }), {
        to: 'old',
        expect: Arrived,
      }),
    );
    expect((await Promise.all(flows)).map(({ index }) => index)).toEqual(range(500));

    const caller = startReleased('caller', {
      ...options,
      pattern: 'echo',
      data: 'x'.repeat(5_000),
      count: 2_000,
    });
    expect(new Set(await caller.report<string[]>('outcomes'))).toEqual(new Set(['replied']));
    const complaints = [...logs, ...old.stdout, ...old.stderr, ...caller.stdout];
    expect(complaints.filter((line) => line.includes('Closed the link'))).toEqual([]);
  });

  it('move to the fast path, and pass the doctor', async () => {
    const { client, options } = await startFleet();
    await until(
      async () => (await ask(client, 'call', 1), client.stats().links[0]!.path === 'direct'),
    );
    const env = { KINO_RENDEZVOUS: options.rendezvous, KINO_SECRET: secret };
    expect((await run(['doctor'], { env })).code).toBe(0);
  });

  it('keep to the threshold of a released listener, however late its credit is read', async () => {
    const { client, deadLetters } = await startFleet();
    for (const turn of range(6)) {
      for (const index of range(2_000)) client.emit('event', { index: 2_000 * turn + index });
      await setImmediate();
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
      await setImmediate();
    }
    await until(() => client.stats().outbox.bytes === 0);
    expect([(await ask(client, 'inspect')).started, deadLetters]).toEqual([range(12_000), []]);
  });

  it('confirm events, and keep them while a released listener restarts', async () => {
    const { client, old, startOld, deadLetters } = await startFleet();
    await tell(client.with({ to: 'old' }), 'event', { index: 0 });
    await tell(client.with({ receipt: true }), 'event', { index: 1 });
    await old.stop();
    for (const index of [2, 3]) await tell(client, 'event', { index });
    await startOld();
    await until(() => client.stats().outbox.bytes === 0);
    expect([(await ask(client, 'inspect')).started, deadLetters]).toEqual([[2, 3], []]);
  });
});
