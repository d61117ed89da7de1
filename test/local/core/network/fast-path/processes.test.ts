import { ClientKino } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import type { DirectScriptSettings } from '../../../../fixtures/direct-script.js';
import { startLoad, startWorker, useWorkers } from '../../../node/processes/workers.js';
import { closeLater } from '../../../../support/closing.js';
import { startApp, startRendezvous } from '../../../../support/cluster.js';
import { answering, hearing } from '../../../../support/handlers.js';
import { freePort } from '../../../../support/ports.js';
import { startFixture } from '../../../../support/processes.js';
import { ask, range } from '../../../../support/traffic.js';
import { failureOf, until } from '../../../../support/waiting.js';
import { move, pathsOf, SECRET } from './traffic.js';

const cluster = useWorkers();

async function startMoved(peerTimeoutMs?: number, isStalled = false) {
  const client = await cluster.client({ peerTimeoutMs });
  const worker = await cluster.worker(client, { peerTimeoutMs, isStalled });
  await move(client);
  return { client, worker };
}

describe('a peer on the fast path', () => {
  it('that is stopped for a while runs every call once, in order', async () => {
    const { client, worker } = await startMoved(30_000);
    const load = startLoad(client, 'call');
    await until(() => load.replies.length > 100);
    worker.signal('SIGSTOP');
    await until(() => client.stats().links[0].pathProblem === 'its socket fell silent');
    worker.signal('SIGCONT');
    const { sent, errors } = await load.stop();
    expect([errors, (await worker.inspect()).started]).toEqual([[], range(sent)]);
  });

  it('whose event loop is blocked for longer than peerTimeoutMs is not lost', async () => {
    const { client, worker } = await startMoved(2_000);
    const blocked = ask(client, 'block', 4_000);
    await until(() => client.stats().links[0].state === 'busy');
    const calls = range(50).map((index) => ask(client, 'call', index));
    expect(await blocked).toBe('unblocked');
    await Promise.all(calls);
    expect((await worker.inspect()).started).toEqual(range(50));
  });

  it('that dies has its replies read, even by a caller that first writes to it', async () => {
    const { client, worker } = await startMoved(undefined, true);
    const block = (ms: number) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
    const calls = range(20).map((index) => ask(client, 'call', index));
    await until(async () => (await worker.inspect()).unfinished === 20);
    ask(client, 'resume');
    await new Promise((resolve) =>
      process.nextTick(() => void Promise.resolve().then(() => process.nextTick(resolve))),
    );
    block(2_000);
    worker.signal('SIGKILL');
    block(300);
    for (const _ of range(3)) ask(client, 'ping', 'x'.repeat(70_000));
    expect((await Promise.all(calls)).map(({ index }) => index)).toEqual(range(20));
  });

  it.each(['SIGSTOP', 'SIGKILL'] as const)('fails its calls after %s', async (signal) => {
    const { client, worker } = await startMoved(2_000, true);
    const call = ask(client, 'call', 0);
    await until(async () => (await worker.inspect()).unfinished === 1);
    worker.signal(signal);
    expect(await failureOf(call)).toMatchObject({ code: 'PEER_LOST', mayHaveRun: true });
  });
});

describe.each([
  ['without', undefined],
  ['with', SECRET],
])('on the fast path %s a secret', (_, secret) => {
  it.each([
    ['exit', 3, 10],
    ['exit', 3_000, 10],
    ['exit', 3, 2_000_000],
    ['close', 100, 10],
  ] as const)('a script that calls %s() delivers %i events of %i bytes', async (...given) => {
    const [ending, count, bytes] = given;
    const { address: rendezvous } = closeLater(await startRendezvous({ secret }));
    const heard: number[] = [];
    const controllers = [
      answering('ping', () => 'pong'),
      hearing('event', ({ index }) => void heard.push(index)),
    ];
    closeLater(await startApp({ options: { rendezvous, secret, service: 'mail' }, controllers }));
    const settings: DirectScriptSettings = { rendezvous, secret, ending, count, bytes };
    expect(await startFixture('direct-script', settings).exited).toEqual({ code: 0, signal: null });
    await until(() => heard.length >= count, 5_000).catch(() => {});
    expect(heard).toEqual(range(count));
  });

  it('a server that is told to stop finishes its calls', async () => {
    const { address: rendezvous } = closeLater(await startRendezvous({ secret }));
    const client = closeLater(new ClientKino({ rendezvous, secret }));
    const worker = await startWorker(client, { rendezvous, secret });
    await move(client);
    const calls = range(50).map((index) => ask(client, 'save', index));
    await ask(client, 'ping');
    await worker.stop();
    expect(new Set(await Promise.all(calls))).toEqual(new Set([worker.id]));
  });
});

it('cluster workers each take a port of the range, and exit when disconnected', async () => {
  const client = await cluster.client();
  const port = await freePort();
  const { rendezvous } = cluster.options;
  // The range is wide, since other tests may take some of its ports before the workers bind theirs.
  const fastPath = `${port - 50}-${port}`;
  const primary = startFixture('clustered', { service: 'worker', rendezvous, fastPath });
  const workers = () => client.nodes().filter(({ routes }) => routes.length > 0);
  await until(() => workers().length === 2);
  for (const { id: node } of workers()) await move(client.with({ node }));
  expect(pathsOf(client)).toEqual(['direct', 'direct']);

  for (const { id: node } of workers()) {
    const number = await ask<number>(client.with({ node }), 'retire');
    expect(await primary.report(`exit ${number}`)).toEqual({ code: 0, signal: null });
  }
});
