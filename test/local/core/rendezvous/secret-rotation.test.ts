import type { KinoOptions } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import type { ClosingSettings } from '../../../fixtures/closing-app.js';
import { startWorker } from '../../node/processes/workers.js';
import { startFixture, startRendezvousProcess } from '../../../support/processes.js';
import { ask } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { callNewcomer, freeAddresses, keepCalling, startMember, startNode } from './members.js';

type Secret = KinoOptions['secret'];
type Part = (secret: Secret) => Promise<void>;

const OLD = 'the old secret';
const NEW = 'the new secret';
const BOTH = [NEW, OLD] as const;

/** A network under load. Each of its parts is a function that restarts it with another secret. */
async function startNetwork(size: number) {
  const rendezvous = await freeAddresses(size);
  const loads: ReturnType<typeof keepCalling>[] = [];
  let caller: Awaited<ReturnType<typeof startNode>> | undefined;
  let worker: typeof caller;

  const servers = rendezvous.map((listen): Part => {
    let member: { close(): Promise<void> } | undefined;
    return async (secret) => {
      await member?.close();
      member = await startMember({ listen, secret, ...(size > 1 && { cluster: rendezvous }) });
    };
  });
  const replaceWorker: Part = async (secret) => {
    const old = worker;
    worker = await startNode('worker', { rendezvous, secret });
    if (caller) await ask(caller.client.with({ node: worker.id }), 'worker');
    await old?.close();
  };
  const replaceCaller: Part = async (secret) => {
    const [old, oldLoad] = [caller, loads.at(-1)];
    caller = await startNode('caller', { rendezvous, secret });
    loads.push(keepCalling(caller.client, 'worker'));
    await oldLoad?.stop();
    await old?.close();
  };
  for (const part of [...servers, replaceWorker, replaceCaller]) await part(OLD);

  return {
    servers,
    replaceWorker,
    replaceCaller,
    loads,
    admit: (secret: Secret) => callNewcomer(caller!.client, { rendezvous, secret }),
  };
}

describe('a network that changes its secret', { timeout: 90_000 }, () => {
  it.each([
    ['one rendezvous, which goes first', 1, false],
    ['one rendezvous, which goes last', 1, true],
    ['a cluster', 3, false],
  ])('fails no call with %s', async (_, size, isReversed) => {
    const { servers, replaceWorker, replaceCaller, loads, admit } = await startNetwork(size);
    const parts = [...servers, replaceWorker, replaceCaller];
    await loads.at(-1)!.flowing();

    for (const secret of [BOTH, NEW]) {
      for (const part of isReversed ? parts.toReversed() : parts) {
        await part(secret);
        await admit(secret);
        await loads.at(-1)!.flowing();
      }
    }
    const outcomes = await Promise.all(loads.map((load) => load.stop()));
    expect(outcomes.map(({ errors }) => errors)).toEqual([[], [], []]);
    expect(new Set(loads.flatMap(({ replies }) => replies)).size).toBe(3);
  });
});

describe('two secrets at once', () => {
  it('admit a holder of either and refuse a third, given by the environment', async () => {
    const env = { KINO_SECRET: NEW, KINO_PREVIOUS_SECRET: OLD };
    const server = await startRendezvousProcess(undefined, env);
    const rendezvous = server.address;
    const both = await startNode('both', { rendezvous, secret: BOTH });
    for (const secret of [OLD, NEW]) {
      await callNewcomer(both.client, { rendezvous, secret });
      const { client } = await startNode('single', { rendezvous, secret });
      expect(await ask(client, 'both')).toBe(both.id);
    }

    const third = await startNode('third', { rendezvous, secret: 'other', routeTimeoutMs: 100 });
    expect(await failureOf(ask(third.client, 'both'))).toMatchObject({
      code: 'UNAVAILABLE',
      message: expect.stringMatching(/secret/),
    });
    expect(third.joined).toEqual([]);
    expect(await server.stop()).toEqual({ code: 0, signal: null });
  });

  it('refuse a third at a node too, though the rendezvous admits it', async () => {
    const { address: rendezvous } = await startMember({
      listen: '127.0.0.1:0',
      secret: [NEW, 'other'],
    });
    await startNode('both', { rendezvous, secret: BOTH });
    const third = await startNode('third', { rendezvous, secret: 'other', routeTimeoutMs: 500 });
    await third.client.waitForRoutes(['both']);
    expect(await failureOf(ask(third.client, 'both'))).toMatchObject({
      code: 'UNAVAILABLE',
      mayHaveRun: false,
      message: expect.stringMatching(/secret/),
    });
  });

  it('carry large replies, outlast a blocked event loop, and show a crash', async () => {
    const { address: rendezvous } = await startMember({ listen: '127.0.0.1:0', secret: BOTH });
    const options = { rendezvous, peerTimeoutMs: 1_000 };
    const { client } = await startNode('caller', { ...options, secret: OLD });
    const worker = await startWorker(client, { ...options, secret: BOTH, isStalled: true });
    const large = ask<string>(client, 'large', 8_000_000);
    expect(await ask(client, 'block', 1_500)).toBe('unblocked');
    await worker.resume();
    expect((await large).length).toBe(8_000_000);

    const lost = failureOf(ask(client, 'block', 10_000));
    await until(() => client.stats().links[0]?.state === 'busy');
    await worker.stop('SIGKILL');
    expect(await lost).toMatchObject({ code: 'PEER_LOST', node: worker.id });
  });

  it('leave nothing running in an app that has closed', async () => {
    const { address: rendezvous } = await startMember({ listen: '127.0.0.1:0', secret: BOTH });
    const app = startFixture<ClosingSettings>('closing-app', {
      kind: 'bare',
      calls: ['echo'],
      service: 'echo',
      rendezvous,
      secret: BOTH,
    });
    expect(await app.report('outcomes')).toEqual(['echo', 'CLOSED']);
    expect(await app.exited).toEqual({ code: 0, signal: null });
  });
});
