import { ActorResult, create, KinoBridgeModule, KinoMessage } from 'nestjs-kino';
import { from } from 'rxjs';
import { expect, it } from 'vitest';
import { Arrived, Relay } from '../fixtures/messages.js';
import { closeLater } from '../support/closing.js';
import { compile, startApp, startRendezvous } from '../support/cluster.js';
import { logs } from '../support/logs.js';
import { answers, handles } from '../support/scripted.js';
import { ask, Order, range } from '../support/traffic.js';
import { failureOf, until } from '../support/waiting.js';
import { startReleased, startReleasedKino } from './released.js';

/** As JSON these are far larger than packed, so that credit counted at the wrong size would be overrun. */
const rows: any = range(300).map((id) => ({ id, text: 'é"\n'.repeat(10), share: id / 7 }));

@KinoMessage('undo')
class Undo {
  rows: unknown;
}

const network = async () => closeLater(await startRendezvous()).address;
const startNew = async (rendezvous, controllers) =>
  closeLater(await startApp({ options: { rendezvous, service: 'new' }, controllers }));
const closedLinks = (old) =>
  [...logs, ...old.stdout, ...old.stderr].filter((line) => line.includes('Closed the link'));

it.each(['directly', 'through a bridge'])('exchanges rows with released nodes, %s', async (way) => {
  const near = await network();
  const far = way === 'directly' ? near : await network();
  for (const [source, to, route] of far === near
    ? []
    : [
        [far, near, 'call'],
        [near, far, 'echo'],
      ]) {
    const sides = { from: { rendezvous: source }, to: { rendezvous: to }, routes: [route] };
    await closeLater(await compile({ imports: [KinoBridgeModule.forRoot(sides)] })).init();
  }
  const old = startReleased('worker', { rendezvous: far, service: 'old' });
  await old.report('ready');
  const { client } = await startNew(near, [answers('echo', (data) => data)]);

  // All are sent before the greeting shows what the peer can read, and they fill its threshold twice.
  await client.waitForRoutes(['call']);
  const replies = await Promise.all(range(300).map(() => ask(client, 'call', rows)));
  expect(new Set(replies.map(({ index }) => JSON.stringify(index)))).toEqual(
    new Set([JSON.stringify(rows)]),
  );

  const caller = startReleased('caller', {
    rendezvous: far,
    pattern: 'echo',
    data: rows,
    count: 200,
  });
  expect(new Set(await caller.report<string[]>('outcomes'))).toEqual(new Set(['replied']));
  expect([...closedLinks(old), ...closedLinks(caller)]).toEqual([]);
});

it.each(['directly', 'through a bridge'])(
  'streams rows one by one to a released reader, %s',
  async (way) => {
    const near = await network();
    const far = way === 'directly' ? near : await network();
    if (far !== near) {
      const sides = { from: { rendezvous: near }, to: { rendezvous: far }, routes: ['rows'] };
      await closeLater(await compile({ imports: [KinoBridgeModule.forRoot(sides)] })).init();
    }
    await startNew(near, [answers('rows', () => from(rows))]);

    const reader = startReleasedKino(['send', 'rows', '{}', '--json', '--rendezvous', far]);
    expect((await reader.exited).code).toBe(0);
    expect(reader.stdout.map((line) => JSON.parse(line))).toEqual(rows);
  },
);

it('passes rows in a flow and in its undo message through a released node', async () => {
  const rendezvous = await network();
  const old = startReleased('worker', { rendezvous, service: 'old' });
  await old.report('ready');
  const seen: unknown[] = [];
  const next = create(Relay, { index: rows, path: ['new'] });
  const { hub } = await startNew(rendezvous, [
    handles(Order, () => [
      ActorResult.to(next, { to: 'old' }),
      ActorResult.undo(create(Undo, { rows })),
    ]),
    handles(Relay, ({ index }) => (seen.push(index), Promise.reject(new Error('no')))),
    handles(Undo, (undo) => void seen.push(undo.rows)),
  ]);
  const flow = hub.request(create(Order, { id: 1 }), { expect: Arrived });
  expect((await failureOf(flow)).code).toBe('HANDLER_FAILED');
  await until(() => seen.length === 2);
  expect([seen, closedLinks(old)]).toEqual([[rows, rows], []]);
});
