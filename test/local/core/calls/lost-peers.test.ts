import { RpcException } from '@nestjs/microservices';
import { create } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { answers, handles, hears, onNetworks, recorded, Stall } from '../../../support/scripted.js';
import {
  ask,
  Charge,
  Order,
  range,
  readAll,
  Receipt,
  roundTrip,
} from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

const IDEMPOTENT = { idempotent: true };

onNetworks(
  'crashes and partitions',
  (cluster) => {
    const network = cluster.network!;

    /** Replicas that share one stalled handler, and a way to crash the one that has a given run. */
    async function replicas(count: number, options = {}, kind = answers) {
      const work = new Stall();
      const hosts: string[] = [];
      const apps = [];
      for (const _ of range(count)) {
        const script = kind('work', (...args) => (hosts.push(id), work.script(...args)), options);
        const app = await cluster.serve('worker', [script]);
        const id: string = app.id;
        apps.push(app);
      }
      async function crashAtRun(number: number) {
        await work.run(number);
        network.crash(hosts[number - 1]!);
        return hosts[number - 1]!;
      }
      return { work, apps, hosts, crashAtRun };
    }

    it('fails a running request with PEER_LOST, and does not run it again', async () => {
      const { work, apps, crashAtRun } = await replicas(2);
      const client = await cluster.client();
      const call = ask(client.with({ timeoutMs: Infinity }), 'work');
      const node = await crashAtRun(1);
      const facts = { code: 'PEER_LOST', route: 'work', node, mayHaveRun: true };
      expect(await failureOf(call)).toMatchObject(facts);
      await roundTrip(
        client,
        apps.find(({ id }) => id !== node)!,
      );
      expect(work.runs.length).toBe(1);
    });

    it('gives the messages that were still waiting to another replica', async () => {
      const { work, crashAtRun } = await replicas(2, { threshold: { messages: 1 } });
      const client = await cluster.client();
      const calls = range(6).map((n) => ask(client, 'work', n).catch(({ code }) => code));
      await crashAtRun(1);
      work.open();
      expect((await Promise.all(calls)).toSorted()).toEqual([
        'PEER_LOST',
        ...range(5).map(() => 'done'),
      ]);
      expect(work.started.toSorted()).toEqual(range(6));
    });

    it('reports the events that a crashed node held as dead letters', async () => {
      const { crashAtRun } = await replicas(1, {}, hears);
      const { client, deadLetters } = await cluster.serve('sender');
      for (const n of range(3)) client.emit('work', n);
      const node = await crashAtRun(3);
      await until(() => deadLetters.length >= 3);
      const error = { code: 'PEER_LOST', node, mayHaveRun: true };
      expect(deadLetters.map(({ message }) => message).toSorted()).toEqual(range(3));
      expect(deadLetters).toMatchObject(range(3).map(() => ({ route: 'work', error })));
    });

    it('tells the caller at once when the node of a later step is lost', async () => {
      const charge = new Stall();
      await cluster.serve('orders', [handles(Order, (order) => create(Charge, order))]);
      const cards = await cluster.serve('cards', [handles(Charge, charge.script)]);
      const client = await cluster.client();
      const options = { expect: Receipt, timeoutMs: Infinity };
      const call = client.request(create(Order, { id: 1 }), options);
      await charge.run(1);
      network.crash(cards.id);
      const facts = { code: 'PEER_LOST', route: 'charge@1', node: cards.id, mayHaveRun: true };
      expect(await failureOf(call)).toMatchObject(facts);
    });

    it('settles a request at its deadline when no live node saw the failure', async () => {
      const charge = new Stall();
      const charging = handles(Order, (order) => create(Charge, order));
      const orders = await cluster.serve('orders', [charging]);
      const cards = await cluster.serve('cards', [handles(Charge, charge.script)]);
      const client = await cluster.client();
      const call = client.request(create(Order, { id: 1 }), { expect: Receipt, timeoutMs: 500 });
      await charge.run(1);
      await roundTrip(client, orders);
      for (const { id } of [orders, cards]) network.crash(id);
      expect(await failureOf(call)).toMatchObject({ code: 'TIMEOUT', mayHaveRun: true });
    });

    it('aborts the signal of a request whose caller is lost', async () => {
      const { work } = await replicas(1);
      const client = await cluster.client();
      ask(client, 'work');
      const { signal } = (await work.run(1)).context;
      network.crash(client.nodeId);
      await until(() => signal.aborted);
      expect(signal.reason.code).toBe('PEER_LOST');
    });

    it('delivers an idempotent request again elsewhere, under the same id', async () => {
      const { work, hosts, crashAtRun } = await replicas(2, IDEMPOTENT);
      const client = await cluster.client();
      const call = ask(client, 'work', 'again');
      await crashAtRun(1);
      (await work.run(2)).finish();
      expect(await call).toBe('done');

      const [first, second] = work.runs.map(({ context }) => context);
      expect(work.started).toEqual(['again', 'again']);
      expect([first!.attempt, second!.attempt]).toEqual([1, 2]);
      expect(second!.messageId).toBe(first!.messageId);
      expect(hosts[1]).not.toBe(hosts[0]);
      expect(client.stats().counters.redelivered).toBe(1);
    });

    it('delivers an idempotent event again, and reports no dead letter', async () => {
      const { work, crashAtRun } = await replicas(2, IDEMPOTENT, hears);
      const { client, deadLetters } = await cluster.serve('sender');
      client.emit('work', 'again');
      await crashAtRun(1);
      expect(await work.run(2)).toMatchObject({ data: 'again', context: { attempt: 2 } });
      expect(deadLetters).toEqual([]);
    });

    it('makes three attempts at most', async () => {
      const { work, crashAtRun } = await replicas(4, IDEMPOTENT);
      const call = ask(await cluster.client(), 'work');
      await crashAtRun(1);
      await crashAtRun(2);
      const node = await crashAtRun(3);
      expect(await failureOf(call)).toMatchObject({ code: 'PEER_LOST', node, mayHaveRun: true });
      expect(work.runs.map(({ context }) => context.attempt)).toEqual([1, 2, 3]);
    });

    it('fails an idempotent request with PEER_LOST when no replica is left', async () => {
      const { crashAtRun } = await replicas(1, IDEMPOTENT);
      const call = ask(await cluster.client({ routeTimeoutMs: 50 }), 'work');
      const node = await crashAtRun(1);
      expect(await failureOf(call)).toMatchObject({ code: 'PEER_LOST', node, mayHaveRun: true });
    });

    it('does not repeat an idempotent handler that throws', async () => {
      let runs = 0;
      const fail = () => Promise.reject(new RpcException(`run ${++runs}`));
      for (const _ of range(2)) await cluster.serve('worker', [answers('work', fail, IDEMPOTENT)]);
      expect((await failureOf(ask(await cluster.client(), 'work'))).message).toBe('run 1');
    });

    it('fails a stream whose producer is lost, and does not start it over', async () => {
      async function* crashing() {
        yield* range(3);
        await until(() => client.stats().channels.length === 0);
        network.crash(client.stats().links[0]!.node);
      }
      for (const _ of range(2)) {
        await cluster.serve('worker', [answers('count', crashing, IDEMPOTENT)]);
      }
      const client = await cluster.client();
      const { values, error } = await readAll(client.stream('count', {}));
      expect(values).toEqual(range(3));
      expect(error).toMatchObject({ code: 'PEER_LOST', mayHaveRun: true });
    });

    it('avoids a silent peer, calls it busy, and keeps its calls for its return', async () => {
      const { work, apps, hosts } = await replicas(2);
      const client = await cluster.client();
      const [ups, busy] = [recorded(client, 'peerUp'), recorded(client, 'peerBusy')];
      const call = ask(client, 'work');
      await work.run(1);
      const silent = hosts[0]!;
      network.cut(client.nodeId, silent);
      work.open();
      await until(() => busy.length > 0);
      expect(busy).toMatchObject([{ node: silent, service: 'worker' }]);
      expect(client.stats().links).toMatchObject([{ node: silent, state: 'busy' }]);
      await Promise.all(range(20).map(() => ask(client, 'work')));

      network.heal(client.nodeId, silent);
      expect(await call).toBe('done');
      const other = apps.find(({ id }) => id !== silent)!.id;
      expect(hosts).toEqual([silent, ...range(20).map(() => other)]);
      await expect.poll(() => ups.map(({ node }) => node)).toEqual([silent, other, silent]);
    });

    it('loses a peer that is cut off for peerTimeoutMs, and finds it again', async () => {
      const { work, hosts } = await replicas(1);
      const client = await cluster.client({ peerTimeoutMs: 100 });
      const losses = recorded(client, 'peerLost');
      const call = ask(client, 'work', 'lost');
      await work.run(1);
      const { id: node, address } = client.nodes().find(({ id }) => id === hosts[0])!;
      network.cut(client.nodeId, node);
      expect((await failureOf(call)).code).toBe('PEER_LOST');
      const reason = expect.stringContaining('stopped answering');
      expect(losses).toEqual([{ node, service: 'worker', address, reason }]);
      expect(client.stats().counters.peersLost).toBe(1);

      network.heal(client.nodeId, node);
      work.open();
      expect(await ask(client, 'work', 'found')).toBe('done');
      expect(work.started).toEqual(['lost', 'found']);
    });

    it('aborts a signal at the deadline though the caller is cut off', async () => {
      const { work, apps, hosts } = await replicas(1);
      const client = await cluster.client();
      await roundTrip(client, apps[0]!);
      ask(client.with({ timeoutMs: 250 }), 'work');
      const { signal } = (await work.run(1)).context;
      network.cut(client.nodeId, hosts[0]!);
      await until(() => signal.aborted);
      expect(signal.reason.code).toBe('TIMEOUT');
      network.heal(client.nodeId, hosts[0]!);
    });
  },
  ['memory'],
);
