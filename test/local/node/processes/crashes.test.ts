import { ClientKino } from 'nestjs-kino';
import { describe, expect, it, onTestFinished } from 'vitest';
import { startRendezvousProcess } from '../../../support/processes.js';
import { recorded } from '../../../support/scripted.js';
import { ask, range, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { startLoad, startWorker, useWorkers } from './workers.js';

describe('a process that fails', () => {
  const cluster = useWorkers();

  it('settles 1,000 calls at kill -9, and completes the idempotent ones elsewhere', async () => {
    // With neither deadline in reach, only the closed connection can settle them.
    const client = await cluster.client({ timeoutMs: 600_000, peerTimeoutMs: 600_000 });
    const victim = await cluster.worker(client, { isStalled: true });
    const plain = range(500).map((index) => failureOf(ask(client, 'call', index)));
    const idempotent = range(500).map((index) => ask(client, 'idempotent call', index));
    const survivor = await cluster.worker(client);
    await until(async () => (await victim.inspect()).unfinished === 1_000);
    await victim.stop('SIGKILL');

    const lost = { code: 'PEER_LOST', route: 'call', node: victim.id, mayHaveRun: true };
    expect(await Promise.all(plain)).toMatchObject(range(500).map(() => lost));
    expect(await Promise.all(idempotent)).toEqual(
      range(500).map((index) => ({ index, attempt: 2, node: survivor.id })),
    );
    expect((await survivor.inspect()).started).toEqual(range(500));
  });

  it('is lost after SIGSTOP, and found again after SIGCONT', async () => {
    const client = await cluster.client({ peerTimeoutMs: 500 });
    const losses = recorded(client, 'peerLost');
    const worker = await cluster.worker(client, { isStalled: true });
    const call = ask(client, 'call', 1);
    await until(async () => (await worker.inspect()).unfinished === 1);
    worker.signal('SIGSTOP');
    expect(await failureOf(call)).toMatchObject({ code: 'PEER_LOST', node: worker.id });
    expect(losses).toMatchObject([{ node: worker.id, reason: expect.any(String) }]);

    worker.signal('SIGCONT');
    expect(await ask(client, 'ping')).toBe(worker.id);
  });

  it('is only busy with its event loop blocked for three times peerTimeoutMs', async () => {
    const peerTimeoutMs = 600;
    const client = await cluster.client({ peerTimeoutMs });
    const [busy, losses] = [recorded(client, 'peerBusy'), recorded(client, 'peerLost')];
    const start = () => cluster.worker(client, { peerTimeoutMs });
    const [blocked, other] = await Promise.all([start(), start()]);
    for (const { direct } of [blocked, other]) await ask(direct, 'ping');
    busy.length = 0;

    const reply = ask(blocked.direct, 'block', 3 * peerTimeoutMs);
    await until(() => busy.some(({ node }) => node === blocked.id));
    const answerers = await Promise.all(range(20).map(() => ask(client, 'ping')));
    expect(new Set(answerers)).toEqual(new Set([other.id]));
    expect(await reply).toBe('unblocked');
    expect(losses).toEqual([]);
  });
});

describe('a rendezvous that is killed, and restarted empty', () => {
  it('fails no call, and lets new nodes join afterwards', async () => {
    const first = await startRendezvousProcess();
    const rendezvous = first.address;
    const client = new ClientKino({ rendezvous });
    onTestFinished(() => client.close());
    const losses = recorded(client, 'rendezvousLost');
    const old = await startWorker(client, { rendezvous });
    const load = startLoad(client, 'save');
    const progresses = (from = load.replies.length) => until(() => load.replies.length > from + 50);

    await first.stop('SIGKILL');
    await until(() => losses.length > 0);
    await progresses();
    await startRendezvousProcess(rendezvous);
    const fresh = await startWorker(client, { rendezvous });
    await until(() => load.replies.includes(fresh.id));
    // An event completes once the new directory has, which is when routes could be pruned.
    await tell(client, 'event', { index: 0 });
    await progresses();

    expect((await load.stop()).errors).toEqual([]);
    expect(await ask(old.direct, 'ping')).toBe(old.id);
  });
});
