import 'reflect-metadata';
import fc from 'fast-check';
import { MemoryNetwork } from 'nestjs-kino/testing';
import { describe, expect, it } from 'vitest';
import { simpleHandler } from '../../../../lib/core/actors/handler.js';
import { Reader, Writer } from '../../../../lib/core/link/bytes.js';
import { greeting } from '../../../../lib/core/link/greeting.js';
import { readMessage, writeMessage } from '../../../../lib/core/link/message-record.js';
import { RecordType } from '../../../../lib/core/link/records.js';
import { writeReply } from '../../../../lib/core/link/reply-record.js';
import { payloadOf } from '../../../../lib/core/message/payload.js';
import { DEFAULT_THRESHOLD } from '../../../../lib/core/message/threshold.js';
import { dialAddress } from '../../../../lib/core/network/address.js';
import { KinoNode } from '../../../../lib/node/kino-node.js';
import { settingsOf } from '../../../../lib/node/options.js';
import { Registration } from '../../../../lib/core/rendezvous/registration.js';
import { writeRegistration } from '../../../../lib/core/rendezvous/protocol.js';
import { RendezvousServer } from '../../../../lib/core/rendezvous/rendezvous-server.js';
import { Dice } from '../../../simulation/dice.js';
import { Machine } from '../../../simulation/machine.js';
import { VirtualTime } from '../../../simulation/virtual-time.js';
import { mutated, SEEDED } from '../../../support/arbitraries.js';

const text = fc.string({ unit: 'grapheme' });
const optional = <T>(value: fc.Arbitrary<T>) => fc.option(value, { nil: undefined });
const plain = { noNullPrototype: true };

const payload = fc
  .tuple(
    fc.constantFrom('json', 'msgpack', 'custom'),
    fc.json({ stringUnit: 'grapheme' }),
    fc.boolean(),
  )
  .map(([codec, json, isPacket]) => payloadOf(codec, Buffer.from(json), isPacket));

const callback = fc.record(
  {
    node: fc.constant('caller'),
    address: fc.constant('127.0.0.1:9'),
    expect: fc.array(text, { maxLength: 2 }),
    wants: fc.constantFrom('value', 'stream', 'message', 'receipt'),
    codec: fc.constantFrom('json', 'msgpack'),
    maxBytes: fc.maxSafeNat(),
  },
  plain,
);

const copy = fc.record({
  audience: fc.constantFrom(0, 1, 2, 3),
  attempt: fc.integer({ min: 1, max: 3 }),
  overtakes: fc.boolean(),
  envelope: fc.record({
    route: fc.constantFrom('echo', 'another subject'),
    serial: fc.maxSafeNat(),
    hops: fc.nat(3),
    payload,
    deadline: fc.oneof(fc.constant(Infinity), fc.maxSafeNat()),
    metadata: optional(fc.dictionary(text, text).map((pairs) => JSON.stringify(pairs))),
    correlationId: optional(text),
    replyTo: optional(
      fc.record({
        callback,
        id: fc.maxSafeNat(),
        branch: fc.stringMatching(/^[01]{0,9}$/),
        expiry: fc.maxSafeNat(),
      }),
    ),
    key: optional(text),
    trace: optional(text),
    undo: optional(fc.array(fc.record({ route: text, key: text, payload }), { maxLength: 2 })),
    hasBody: fc.constant(false),
    origin: optional(fc.record({ id: text, service: text, serial: fc.maxSafeNat() })),
  }),
});

function frameOf(write: (out: Writer) => void) {
  const out = new Writer(13);
  write(out);
  return out.take().fill(0, 0, 13).fill(1, 0, 1);
}

function writeCopies(out: Writer, route: string, copies: any[]) {
  const channel = { name: route, lastCallback: undefined };
  out.number(RecordType.Open).text(route);
  for (const one of copies) {
    writeMessage(out.number(RecordType.Message).number(0), one, channel, one.overtakes);
  }
}

const validFrame = fc
  .tuple(fc.array(copy, { maxLength: 3 }), payload, fc.nat(3))
  .map(([copies, reply, id]) =>
    frameOf((out) => {
      writeCopies(out, 'echo', copies);
      writeReply(out.number(RecordType.Reply), { callId: id, isLast: true, payload: reply });
      out
        .number(RecordType.Cancel)
        .number(id)
        .number(RecordType.Pull)
        .number(id)
        .number(1)
        .number(1);
      out
        .number(RecordType.Pressure)
        .number(id % 2)
        .number(RecordType.Ping);
    }),
  );

/** A node and its rendezvous, and a peer that sends them whatever it is told to. */
async function startTarget() {
  const time = new VirtualTime();
  const network = new MemoryNetwork({ clock: time });
  const { runtime, logs } = new Machine(time, network, new Dice(1));
  const rendezvous = '127.0.0.1:7400';
  await new RendezvousServer({ listen: rendezvous, network }, runtime).start();
  const limits = { maxMessageBytes: 100_000, threshold: { messages: 4 } };
  const [node, client] = ['target', 'client'].map(
    (service) => new KinoNode(settingsOf({ rendezvous, service, network, ...limits }), runtime),
  );
  const common = { kind: 'message', options: {}, gates: [], explain: String } as const;
  node.addHandlers([
    simpleHandler({ ...common, route: 'stuck' }, () => {}),
    simpleHandler({ ...common, route: 'echo' }, (job) => {
      try {
        job.output(job.decode(), 'last');
        job.complete();
      } catch (error) {
        job.reject(error);
      }
    }),
  ]);
  await time.settle(Promise.all([node.announce(), client.start()]));
  const host = await network.attach({
    owner: 'rogue',
    secrets: [],
    timeoutMs: 1,
    log: runtime.log,
  });
  const { address } = node.nodes()[0];
  const hello = {
    id: 'rogue',
    service: '',
    address: '',
    to: node.id,
    windowBytes: 1,
    isFull: false,
    now: 0,
  };
  return {
    node,
    logs,
    hello: greeting('node', hello),
    /** Returns whether the other end hung up. */
    async send(frames: Buffer[], to = address) {
      let wasClosed = false;
      const listener = { frame() {}, closed: () => (wasClosed = true) };
      const connection = host.dial(dialAddress(to, 'address'), listener);
      for (const frame of frames) connection.send(frame);
      await time.run(20);
      connection.close();
      await time.run(20);
      return wasClosed;
    },
    echo: (value: unknown) =>
      time.settle(client.messenger.ask({ route: 'echo', value, options: {} }, 'value')),
  };
}

describe('the frame format', () => {
  it('reads back any run of messages as it was written', () => {
    const origin = { id: 'sender', address: '', clockOffset: 0, maxPayloadBytes: Infinity };
    fc.assert(
      fc.property(fc.array(copy, { maxLength: 5 }), (copies) => {
        const out = new Writer();
        const sending = { name: 'echo', lastCallback: undefined };
        for (const one of copies) writeMessage(out, one, sending, one.overtakes);
        const input = new Reader(out.take());
        const receiving = { name: 'echo', lastCallback: undefined };
        expect(copies.map(() => readMessage(input, receiving, origin))).toEqual(copies);
        expect(input.isAtEnd).toBe(true);
      }),
      SEEDED,
    );
  });
});

describe('a node that gets bad bytes', () => {
  const noise = fc.uint8Array({ minLength: 1 }).map((bytes) => Buffer.from(bytes));

  it('keeps nothing of them, and serves others as before', async () => {
    const { node, hello, send, echo } = await startTarget();
    const greetings = fc.oneof(
      { arbitrary: fc.constant(hello), weight: 5 },
      mutated(fc.constant(hello)),
    );
    const frames = fc.array(fc.oneof(mutated(validFrame), mutated(validFrame), validFrame, noise), {
      maxLength: 3,
    });
    await fc.assert(
      fc.asyncProperty(greetings, frames, async (first, rest) => {
        await send([first, ...rest]);
        const { inbox, links } = node.stats();
        expect(inbox).toEqual({ messages: 0, bytes: 0, streams: 0 });
        expect(links.length).toBeLessThanOrEqual(1);
        expect(await echo('still here')).toBe('still here');
      }),
      SEEDED,
    );
  });

  const [sample] = fc.sample(copy, { seed: 1, numRuns: 1 });
  const stuck = (size: number) => ({
    ...sample,
    envelope: {
      ...sample.envelope,
      hops: 0,
      payload: { codec: 'json', body: '1'.repeat(size), size, isPacket: false },
    },
  });

  it.each([
    ['overran its credit on "stuck"', (out) => writeCopies(out, 'stuck', Array(5).fill(stuck(1)))],
    ['100001 bytes came where 100000 may', (out) => writeCopies(out, 'stuck', [stuck(100_001)])],
    ['ends inside a record', (out) => out.number(RecordType.Open).number(20_000)],
    ['unknown type 99', (out) => out.number(99)],
    ['finished twice, or never sent', (out) => out.number(RecordType.Done).number(1)],
    ['channel that is not open', (out) => out.number(RecordType.Message).number(0)],
    [
      'too many channels',
      (out) => Array.from({ length: 70_000 }, () => out.number(RecordType.Open).text('r')),
    ],
  ])('closes the link and logs that the peer %s', async (reason, write) => {
    const { hello, send, logs, echo } = await startTarget();
    expect(await send([hello, frameOf(write)])).toBe(true);
    expect(logs).toContainEqual(expect.stringMatching(`^Closed the link to rogue: .*${reason}`));
    expect(await echo(1)).toBe(1);
  });

  it('turns away a peer with no version in common', async () => {
    const { send, logs } = await startTarget();
    expect(await send([greeting('node', { versions: [99] })])).toBe(true);
    expect(logs.at(-1)).toContain('no protocol version is common to [99] and [1]');
  });

  it('is not harmed by what a rendezvous gets', async () => {
    const { send, echo, node } = await startTarget();
    const offers = new Map([
      ['other', { traits: 1, threshold: { ...DEFAULT_THRESHOLD, messages: 7 } }],
    ]);
    const gateway = { id: 'rogue', service: 's', address: '127.0.0.1:9' };
    const record = { ...gateway, gateway, distance: 0, maxMessageBytes: 9, offers };
    const registration = fc.constant(writeRegistration(Registration.of(record)));
    await fc.assert(
      fc.asyncProperty(fc.oneof(mutated(registration), noise), async (frame) => {
        await send([greeting('rendezvous', {}), frame], '127.0.0.1:7400');
        expect(await echo('still here')).toBe('still here');
        expect(node.nodes()).toHaveLength(2);
      }),
      SEEDED,
    );
  });
});
