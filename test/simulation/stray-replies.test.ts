import 'reflect-metadata';
import { expect, it } from 'vitest';
import { Codecs } from '../../lib/core/message/codecs.js';
import { flatten } from '../../lib/adapters/classes/flatten.js';
import { revive } from '../../lib/adapters/classes/revive.js';
import { Receipt, range } from '../support/traffic.js';
import { startReplicas } from './replicas.js';

const payload = new Codecs('json', { flatten, revive }).encode(
  { id: 666 },
  { route: 'work', codec: 'json', maxBytes: 99 },
);

it.each([
  ['a request', 'value'],
  ['a flow', [Receipt]],
] as const)(
  'does not settle %s with the reply of a peer that was never given it',
  async (_, wanted) => {
    const { replicas, caller, call, time } = await startReplicas(2);
    const [asked, other] = replicas;
    await time.settle(call(0, { node: other!.node.id }));
    asked!.conduct = () => 'hangs';
    let outcome: unknown;
    caller.node.messenger
      .ask({ route: 'work', value: 0, options: { node: asked!.node.id } }, wanted)
      .then((value) => (outcome = value));
    await time.run(50);

    for (const callId of range(100))
      (other!.jobs[0] as any).link.reply({ callId, isLast: true, payload });
    await time.run(50);
    expect([outcome, caller.node.stats().pendingCalls]).toEqual([undefined, 1]);

    // Whoever has a flow's number was given one of its steps.
    const { id: callId } = asked!.jobs[0]!.envelope.replyTo!;
    const answering = wanted === 'value' ? asked : other;
    (answering!.jobs[0] as any).link.reply({ callId, isLast: true, payload });
    await time.run(50);
    expect(outcome).toEqual({ id: 666 });
  },
);
