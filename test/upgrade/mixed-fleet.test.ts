import { ActorResult, create } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { Arrived, Relay } from '../fixtures/messages.js';
import { run } from '../cli/kino.js';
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

  it('stay on ZeroMQ however busy their links are, which the doctor explains', async () => {
    const { client, hub, id, options, old } = await startFleet();
    const oldId = await old.report<string>('ready');
    for (const index of range(100)) {
      await hub.request(create(Relay, { index, path: ['new', 'old'] }), {
        to: 'old',
        expect: Arrived,
      });
    }
    const ways = client.stats().links.map(({ path, pathProblem }) => `${path}: ${pathProblem}`);
    expect(new Set(ways)).toEqual(new Set(['zeromq: its other end has no fast path']));

    const env = { KINO_RENDEZVOUS: options.rendezvous, KINO_SECRET: secret };
    const { code, stdout } = await run(['doctor'], { env });
    expect(stdout).toContain(`${id} talks to ${oldId} on ZeroMQ: its other end has no fast path.`);
    expect(stdout).toContain(`${oldId} talks to ${id} on ZeroMQ: its version has no fast path.`);
    expect(code).toBe(0);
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
