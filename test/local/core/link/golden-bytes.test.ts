/*
 * The bytes of docs/protocol.md. Released nodes read and write these, so a literal here never changes
 * within a version of the protocol. Each is checked in both directions.
 */
import { describe, expect, it } from 'vitest';
import { Reader, Writer } from '../../../../lib/core/link/bytes.js';
import { greeting } from '../../../../lib/core/link/greeting.js';
import { Link, type LinkParts } from '../../../../lib/core/link/link.js';
import type { Delivery } from '../../../../lib/core/link/link-receiver.js';
import type { Copy } from '../../../../lib/core/link/link-sender.js';
import { readMessage, writeMessage } from '../../../../lib/core/link/message-record.js';
import { WindowBudget } from '../../../../lib/core/link/read-window.js';
import { readPayload, RecordType, writePayload } from '../../../../lib/core/link/records.js';
import { readReply, writeReply } from '../../../../lib/core/link/reply-record.js';
import {
  Envelope,
  ReplyTo,
  type Callback,
  type Reply,
} from '../../../../lib/core/message/envelope.js';
import { ERROR_CODES } from '../../../../lib/core/message/kino-error.js';
import { Codecs } from '../../../../lib/core/message/codecs.js';
import { bytesOf, NOTHING, payloadOf } from '../../../../lib/core/message/payload.js';
import { flatten } from '../../../../lib/adapters/classes/flatten.js';
import { revive } from '../../../../lib/adapters/classes/revive.js';
import { DEFAULT_THRESHOLD } from '../../../../lib/core/message/threshold.js';
import {
  readControl,
  writeControl,
  type Control,
} from '../../../../lib/core/network/fast-path/control.js';
import { FrameStream } from '../../../../lib/core/network/fast-path/frame-stream.js';
import {
  SwitchingConnection,
  type SwitchingParts,
} from '../../../../lib/core/network/fast-path/switching-connection.js';
import { Registration } from '../../../../lib/core/rendezvous/registration.js';
import { Trait, type Offer } from '../../../../lib/core/rendezvous/offer.js';
import * as rendezvous from '../../../../lib/core/rendezvous/protocol.js';
import { sendChunk, wantChunks } from '../../../../lib/features/uploads/records.js';
import { Affinity } from '../../../../lib/core/router/affinity.js';

/** Pairs of hex digits, with whatever stands between `<` and `>` as UTF-8. */
function bytes(literal: string): Buffer {
  return Buffer.concat(
    literal
      .split(/[<>]/)
      .map((part, index) =>
        index % 2 ? Buffer.from(part) : Buffer.from(part.replace(/\s/g, ''), 'hex'),
      ),
  );
}

function expectBytes(actual: Buffer, literal: string) {
  expect(actual.toString('hex')).toBe(bytes(literal).toString('hex'));
}

function written(write: (out: Writer) => unknown): Buffer {
  const out = new Writer();
  write(out);
  return out.take();
}

function readWhole<T>(literal: string, read: (input: Reader) => T): T {
  const input = new Reader(bytes(literal));
  const value = read(input);
  expect(input.isAtEnd).toBe(true);
  return value;
}

const PLAIN = { route: 'sum', serial: 7, hops: 0, payload: NOTHING, deadline: Infinity };
const envelopeOf = (fields: Partial<Envelope>) => new Envelope({ ...PLAIN, ...fields } as Envelope);

describe('numbers and text', () => {
  it.each([
    [0, '00'],
    [127, '7f'],
    [128, '80 01'],
    [300, 'ac 02'],
    [2 ** 32, '80 80 80 80 10'],
    [2 ** 53 - 1, 'ff ff ff ff ff ff ff 0f'],
  ])('%d', (value, literal) => {
    expectBytes(
      written((out) => out.number(value)),
      literal,
    );
    expect(readWhole(literal, (input) => input.number())).toBe(value);
  });

  it('counts the bytes of text', () => {
    expectBytes(
      written((out) => out.text('é€')),
      '05 c3 a9 e2 82 ac',
    );
  });
});

/** A link of node `a` that has dialled node `b`. The test plays `b`, and the clock stands at 1000. */
function dial(features = '[]') {
  const frames: Buffer[] = [];
  const heard: unknown[][] = [];
  const deliveries: Delivery[] = [];
  const ignore = () => {};
  const inbox = {
    isFull: false,
    thresholdOf: () => DEFAULT_THRESHOLD,
    arrived: (_: Link, delivery: Delivery) => deliveries.push(delivery),
    cancelled: (_: Link, id: number) => heard.push(['cancelled', id]),
    pulled: (_: Link, ...amounts: number[]) => heard.push(['pulled', ...amounts]),
  };
  const parts = {
    clock: { now: () => 1000, soon: ignore },
    log: { warnSparingly: ignore },
    plugins: [{ feature: 'undo' }, { feature: 'body' }],
    identity: { id: 'a', service: 'web', address: '127.0.0.1:1' },
    maxPayloadBytes: 1024,
    outbox: { add: ignore, remove: ignore, maxBytes: 1024 },
    windows: new WindowBudget(32 * 1024 * 1024, () => 0),
    inbox,
    calls: { replied: (_: Link, { callId }: Reply) => heard.push(['replied', callId]) },
    router: {
      written: ignore,
      resume: ignore,
      finished: ({ id }: Copy, code?: string) => heard.push(['finished', id, code]),
      returned: ({ id }: Copy, isRouteGone: boolean) => heard.push(['returned', id, isRouteGone]),
    },
    access: { refusalOfPeer: ignore },
    peers: {
      opened: ignore,
      changed: ignore,
      closed: (_: Link, reason: string) => heard.push(['closed', reason]),
    },
  };
  const link = new Link(parts as unknown as LinkParts, {
    connect: () => ({ send: (frame) => void frames.push(frame), close: ignore }),
    isDialler: true,
    peer: { id: 'b', service: 'math', address: '127.0.0.1:2' },
  });
  link.frame(
    bytes(`4b 49 4e 4f <{"versions":[1],"purpose":"node","id":"b","service":"math",
      "address":"127.0.0.1:2","to":"a","windowBytes":65536,"isFull":false,"now":0,"features":${features}}>`),
  );
  const hear = (records: string) => link.frame(bytes(`01 00000000 0000000000000000 ${records}`));
  return {
    link,
    inbox,
    frames,
    heard,
    hear,
    /** Gives the link a message from `b`. */
    deliver: () => (hear('01 03 <sum> 02 00 00 07 00'), deliveries[0]!),
    send() {
      const copy = { envelope: envelopeOf({}), audience: 0, attempt: 1, size: 0 } as Copy;
      link.sender.take(copy, link.sender.channel('sum', 'sum', DEFAULT_THRESHOLD));
    },
    flush: () => (link.wire.flush(), frames.at(-1)!),
  };
}

type Dialled = ReturnType<typeof dial>;

describe('a link', () => {
  it('starts with a greeting', () => {
    const { frames, link } = dial();
    expectBytes(
      frames[0]!,
      '4b 49 4e 4f <{"versions":[1],"purpose":"node","id":"a","service":"web","address":"127.0.0.1:1",' +
        '"to":"b","windowBytes":65536,"isFull":false,"now":1000,"features":["window","stalled","overdraft","access","packed","batch","undo","body"]}>',
    );
    expect(link.state).toBe('open');
  });

  it('heads a frame with a mark, the frames that it has read, and its clock', () => {
    const { hear, flush } = dial();
    hear('08');
    hear('08');
    hear('');
    expectBytes(flush(), '01 02000000 0000000000408f40');
  });

  it('has these types of record, and no others', () => {
    expect(Object.entries(RecordType).join(' ')).toBe(
      'Open,1 Message,2 Done,3 Return,4 Reply,5 Cancel,6 Pull,7 Ping,8 Pressure,9 Goodbye,10 Close,11 Failed,12 Window,13 Stalled,14 Want,15 Chunk,16',
    );
  });

  it.each<[string, (end: Dialled) => unknown, string]>([
    ['Open and Message', ({ send }) => send(), '01 03 <sum> 02 00 00 07 00'],
    ['Done', ({ link, deliver }) => link.receiver.finish(deliver(), 'done'), '03 01'],
    ['Return', ({ link, deliver }) => link.receiver.finish(deliver(), 'unstarted'), '04 01'],
    [
      'Reply',
      ({ link }) => link.reply({ callId: 9, isLast: true, payload: NOTHING }),
      '05 01 09 00',
    ],
    ['Cancel', ({ link }) => link.cancel(5), '06 05'],
    ['Pull', ({ link }) => link.pull(5, 64, 300), '07 05 40 ac02'],
    ['Want', ({ link }) => wantChunks(link, 9, 32, 300), '0f 09 20 ac02'],
    ['Chunk', ({ link }) => sendChunk(link, 5, NOTHING), '10 05 01 00'],
    ['the last Chunk', ({ link }) => sendChunk(link, 5, undefined), '10 05 00'],
    ['Ping', ({ link }) => (link.cancel(5), link.wire.whenRead(() => {})), '06 05 08'],
    ['Pressure', ({ link, inbox }) => ((inbox.isFull = true), link.reportPressure()), '09 01'],
    ['Goodbye', ({ link, deliver }) => (deliver(), link.receiver.sayGoodbye()), '0a 01'],
    ['Close', ({ link }) => link.askToClose(), '0b'],
    [
      'Failed',
      ({ link, deliver }) => link.receiver.finish(deliver(), 'TIMEOUT'),
      '0c 01 07 <TIMEOUT>',
    ],
  ])('writes %s', (_, act, literal) => {
    const end = dial();
    act(end);
    expectBytes(end.flush().subarray(13), literal);
  });

  it('writes Window, and a Ping after it, to a busy sender with that feature', () => {
    const { hear, flush } = dial('["window"]');
    hear('01 03 <sum>');
    for (let count = 0; count < 256; count++) hear(`02 00 00 07 02 8008 ${'00'.repeat(1024)}`);
    // How wide the window grows is the receiver's choice, and no part of the format.
    expect(flush().subarray(13).toString('hex')).toMatch(/^(0d([89a-f].)+[0-7].)+08$/);
  });

  it.each<[string, string, unknown[]]>([
    ['Done', '03 01', ['finished', 1, undefined]],
    ['Return', '04 01', ['returned', 1, true]],
    ['Reply', '05 01 09 00', ['replied', 9]],
    ['Cancel', '06 05', ['cancelled', 5]],
    ['Pull', '07 05 40 ac02', ['pulled', 5, 64, 300]],
    ['Goodbye', '0a 00', ['returned', 1, false]],
    ['Close', '0b', ['closed', 'it shut down']],
    ['Failed', '0c 01 07 <TIMEOUT>', ['finished', 1, 'TIMEOUT']],
  ])('reads %s', (_, literal, expected) => {
    const { send, hear, heard } = dial();
    send();
    hear(literal);
    expect(heard).toEqual([expected]);
  });

  it('writes Stalled to a peer with that feature, and to no other', () => {
    const [able, other] = [dial('["stalled"]'), dial()];
    for (const { link } of [able, other]) link.reportStall({ id: 3, route: 'sum' } as any);
    expectBytes(able.flush().subarray(13), '0e 03 03 <sum>');
    expect(other.flush().toString('hex')).not.toMatch(/0e0303/);
  });

  it('reads Pressure and Window', () => {
    const { link, hear } = dial();
    hear('09 01 0d 808040');
    expect(link.sender).toMatchObject({ isUnderPressure: true, windowBytes: 1024 * 1024 });
  });

  it('knows these error codes, and closes on any other', () => {
    expect(ERROR_CODES.join(' ')).toBe(
      'NO_ROUTE AMBIGUOUS_ROUTE TIMEOUT CANCELLED PEER_LOST OVERLOADED TOO_LARGE BAD_MESSAGE HANDLER_FAILED FLOW_ENDED TOO_MANY_HOPS UNAVAILABLE CLOSED FORBIDDEN',
    );
    const { link, send, hear } = dial();
    send();
    hear('0c 01 03 <NEW>');
    expect(link.state).toBe('closed');
  });
});

describe('a Message, from its flags on', () => {
  const callback: Callback = {
    node: 'c',
    address: '',
    expect: [],
    wants: 'value',
    codec: 'json',
    maxBytes: 99,
  };
  const CALLBACK =
    '52 <{"node":"c","address":"","expect":[],"wants":"value","codec":"json","maxBytes":99}>';
  const call = (fields: Partial<ReplyTo> = {}) =>
    new ReplyTo({ callback, id: 9, branch: '', expiry: Infinity, ...fields });
  const origin = { id: 'o', service: 'shop', serial: 4 };
  type Case = Partial<Envelope> & {
    audience?: 0 | 1 | 2 | 3;
    attempt?: number;
    overtakes?: boolean;
    isFirstCall?: boolean;
  };

  it.each<[string, Case, string]>([
    ['no optional field', {}, '00 07 00'],
    ['the audience of a service', { audience: 1 }, '01 07 00'],
    ['the audience of a replica', { audience: 2 }, '02 07 00'],
    ['the audience of all', { audience: 3 }, '03 07 00'],
    ['a deadline', { deadline: 300 }, '04 07 ac02 00'],
    ['a call', { replyTo: call() }, '08 07 09 00'],
    ['hops', { hops: 2 }, '10 07 02 00'],
    ['metadata', { metadata: '{"a":"b"}' }, '20 07 09 <{"a":"b"}> 00'],
    ['a correlation id', { correlationId: 'c.1' }, '40 07 03 <c.1> 00'],
    ['a callback', { replyTo: call(), isFirstCall: true }, `8801 07 ${CALLBACK} 09 00`],
    ['a branch', { replyTo: call({ branch: '01' }) }, '8802 07 09 02 <01> 00'],
    ['an attempt', { attempt: 3 }, '8004 07 03 00'],
    ['leave to overtake', { overtakes: true }, '8008 07 00'],
    ['an expiry', { replyTo: call({ expiry: 500 }) }, '8810 07 09 f403 00'],
    ['a key', { key: 'k' }, '8020 07 01 <k> 00'],
    ['a subject', { route: 'a.b' }, '8040 07 03 <a.b> 00'],
    ['an origin', { origin }, '808001 07 01 <o> 04 <shop> 04 00'],
    [
      'undo messages',
      { undo: [{ route: 'u', key: 'k', payload: NOTHING }] },
      '808004 07 01 17 <{"route":"u","key":"k"}> 00 00',
    ],
    ['a body', { replyTo: call(), hasBody: true }, '888008 07 09 00'],
    ['a trace', { trace: 't=1' }, '808002 07 03 <t=1> 00'],
    [
      'every field, in order',
      {
        audience: 3,
        deadline: 300,
        isFirstCall: true,
        replyTo: call({ branch: '01', expiry: 500 }),
        hops: 2,
        metadata: '{"a":"b"}',
        correlationId: 'c.1',
        attempt: 3,
        overtakes: true,
        key: 'k',
        route: 'a.b',
        origin,
        trace: 't=1',
      },
      `ffff03 07 ac02 ${CALLBACK} 09 02 <01> f403 02 09 <{"a":"b"}> 03 <c.1> 03 01 <k> 03 <a.b>
       01 <o> 04 <shop> 04 03 <t=1> 00`,
    ],
  ])('with %s', (_, given, literal) => {
    const { audience = 0, attempt = 1, overtakes = false, isFirstCall, ...fields } = given;
    const record = { envelope: envelopeOf({ hasBody: false, ...fields }), audience, attempt };
    const channel = () => ({ name: 'sum', lastCallback: isFirstCall ? undefined : callback });
    const peer = { id: 'b', service: '', address: '', clockOffset: 0, maxPayloadBytes: 99 };
    expectBytes(
      written((out) => writeMessage(out, record, channel(), overtakes)),
      literal,
    );
    expect(readWhole(literal, (input) => readMessage(input, channel(), peer))).toEqual({
      ...record,
      overtakes,
    });
  });
});

describe('a Reply, from its flags on', () => {
  const failure = {
    code: 'TIMEOUT',
    message: 'm',
    route: 'r',
    node: 'n',
    mayHaveRun: true,
    hops: 0,
  } as const;
  const FAILURE =
    '{"code":"TIMEOUT","message":"m","route":"r","node":"n","mayHaveRun":true,"hops":0';
  const about = { messageId: 'n.2', correlationId: 'c.1', metadata: { a: 'b' }, service: 's' };
  const ABOUT =
    '"about":{"messageId":"n.2","correlationId":"c.1","metadata":{"a":"b"},"service":"s"}';

  it.each<[string, Partial<Reply>, string]>([
    ['a value of a stream', {}, '00 09 00'],
    ['the last', { isLast: true }, '01 09 00'],
    ['a type', { type: '\u0001sum@1' }, '02 09 06 01 <sum@1> 00'],
    ['a failure', { failure }, `04 09 52 <${FAILURE}}> 00`],
    [
      "a later step's failure",
      { failure: { ...failure, about } },
      `04 09 a701 <${FAILURE},${ABOUT}}> 00`,
    ],
    ['a batch', { isBatch: true }, '10 09 00'],
    ['an ended branch', { ended: '01' }, '08 09 02 <01> 00'],
    [
      'every field, in order',
      { isLast: true, ended: '01', type: '\u0001sum@1', failure },
      `0f 09 02 <01> 06 01 <sum@1> 52 <${FAILURE}}> 00`,
    ],
  ])('%s', (_, fields, literal) => {
    const reply = { callId: 9, isLast: false, payload: NOTHING, ...fields };
    expectBytes(
      written((out) => writeReply(out, reply)),
      literal,
    );
    expect(readWhole(literal, (input) => readReply(input, 99))).toEqual(reply);
  });
});

describe('a payload', () => {
  const codecs = new Codecs(
    {
      name: 'byte',
      encode: (value) => Uint8Array.of(value as number),
      decode: (body) => body[0],
    },
    { flatten, revive },
  );
  const encode = (value: unknown, codec: string, isPacket = false) =>
    codecs.encode(value, { route: 'sum', codec, maxBytes: 999, isPacket });

  it.each<[string, unknown, string, boolean, string]>([
    ['of no value', undefined, 'json', false, '00'],
    ['in JSON', [1, 'é'], 'json', false, '01 08 5b 31 2c 22 c3a9 22 5d'],
    ['in MessagePack', 5, 'msgpack', false, '02 01 05'],
    ['in a named codec', 5, 'byte', false, '03 04 <byte> 01 05'],
    ['that is a Nest packet', { data: 1 }, 'json', true, '05 0a <{"data":1}>'],
  ])('%s', (_, value, codec, isPacket, literal) => {
    expectBytes(
      written((out) => writePayload(out, encode(value, codec, isPacket))),
      literal,
    );
    const payload = readWhole(literal, (input) => readPayload(input, 999));
    expect([codecs.decode(payload, 'sum'), payload.isPacket]).toEqual([value, isPacket]);
  });

  it.each<[string, unknown, string]>([
    ['null and booleans', [null, false, true], '93 c0 c2 c3'],
    ['whole numbers', [1, -1, 200, -200, 70_000], '95 01 ff ccc8 d1ff38 ce00011170'],
    ['a fraction', 1.5, 'cb 3ff8000000000000'],
    ['-0', -0, 'cb 8000000000000000'],
    ['text', 'é', 'a2 c3a9'],
    ['an object', { a: 1 }, '81 a1 61 01'],
    ['a Buffer', Buffer.of(1, 2), 'c4 02 0102'],
    ['undefined', [undefined], '91 d4 00 00'],
    ['a bigint', 5n, 'd3 0000000000000005'],
    ['a large bigint', 2n ** 64n, 'd8 42 0000000000000001 0000000000000000'],
    ['a Set', new Set([1, 2]), 'd4 73 00 92 01 02'],
    ['a Map', new Map([[1, 2]]), 'd4 4b 00 92 01 02'],
    ['a Uint8Array', Uint8Array.of(1, 2), 'c7 03 74 01 0102'],
    ['a Uint16Array', Uint16Array.of(1, 2), 'c7 05 74 04 0100 0200'],
    ['an ArrayBuffer', Uint8Array.of(1, 2).buffer, 'c7 03 74 10 0102'],
    ['a Date in whole seconds', new Date(1000), 'd6 ff 00000001'],
    ['a Date', new Date(1500), 'd7 ff 77359400 00000001'],
    ['a Date before 1970', new Date(-1000), 'c7 0c ff 00000000 ffffffffffffffff'],
  ])('in MessagePack, of %s', (_, value, literal) => {
    const payload = encode(value, 'msgpack');
    expectBytes(bytesOf(payload), literal);
    expect(codecs.decode(payloadOf('msgpack', bytes(literal), false), 'sum')).toEqual(value);
  });

  it('that is packed', () => {
    const value = [{ a: 'é' }, { a: 100 }, { a: undefined }, { a: '名' }];
    // The first object shows the writer the key, and the second defines the shape.
    const literal =
      '09 1f 15 94 81a1a1 d47240 c50005<["a"]> cc64 40c1 40a1 01 02 06 6100 e900 0d54';
    const payload = codecs.encode(value, {
      route: 'sum',
      codec: 'json',
      maxBytes: 999,
      packs: true,
    });
    expectBytes(
      written((out) => writePayload(out, payload)),
      literal,
    );
    const read = readWhole(literal, (input) => readPayload(input, 999));
    expect(codecs.decode(read, 'sum')).toStrictEqual([{ a: 'é' }, { a: 100 }, {}, { a: '名' }]);
  });
});

it('gives each key to the same node in every release', () => {
  const affinity = new Affinity(['a', 'b', 'c', 'd']);
  const keys = ['', 'é', '😀', ...Array.from({ length: 29 }, (_, index) => `order-${index}`)];
  expect(keys.map((key) => affinity.nodeFor(key)).join('')).toBe(
    'ccddbbccbabbaababbadbabbcdddabdb',
  );
});

describe('the rendezvous', () => {
  const offers = new Map<string, Offer>([
    ['sum', { traits: 3, threshold: DEFAULT_THRESHOLD }],
    ['log', { traits: 2, threshold: { messages: 8, bytes: 64, resume: 'drained' } }],
  ]);
  const ROWS = '[["sum",3],["log",2,8,64,1]]';
  const gateway = { id: 'b', service: 'math', address: '127.0.0.1:2' };
  const node = { id: 'b', service: 'math', distance: 0, maxMessageBytes: 300, offers, gateway };
  const HEAD = '01 <b> 04 <math> 0b <127.0.0.1:2> ac02';
  const RECORD = `${HEAD} 3f <{"revision":1,"rows":${ROWS},"relayed":[]}>`;
  const record = Registration.of(node, 1);

  it('greets', () => {
    expectBytes(
      greeting('rendezvous', {}),
      '4b 49 4e 4f <{"versions":[1],"purpose":"rendezvous"}>',
    );
    const welcome = `4b 49 4e 4f <{"versions":[1],"purpose":"rendezvous",
      "isLeader":true,"isClustered":true,"members":["127.0.0.1:3"]}>`;
    expect(rendezvous.readWelcome(bytes(welcome))).toEqual({
      isLeader: true,
      isClustered: true,
      members: ['127.0.0.1:3'],
    });
  });

  it('numbers the traits', () => {
    expect(Object.entries(Trait).join(' ')).toBe(
      'Answers,1 HearsForService,2 HearsForReplica,4 Drops,8 Idempotent,16 LocalOnly,32 Ephemeral,64 EventsOnly,128 Shared,256 HasRivals,512 Durable,1024 FromBeginning,2048 EitherKind,4096',
    );
  });

  it('takes a Register', () => {
    expectBytes(rendezvous.writeRegistration(record), `01 ${RECORD}`);
    expect(rendezvous.readRegistration(bytes(`01 ${RECORD}`)).nodes).toMatchObject([node]);
  });

  it('takes the Register of a bridge', () => {
    const far = { ...node, id: 'f', distance: 1 };
    const literal = `01 ${HEAD} 8701 <{"revision":2,"rows":[],"relayed":[{"id":"f","service":"math","distance":1,"maxMessageBytes":300,"rows":${ROWS}}]}>`;
    const bridge = { ...node, offers: new Map() };
    expectBytes(rendezvous.writeRegistration(Registration.of(bridge, 2, [far])), literal);
    expect(rendezvous.readRegistration(bytes(literal)).nodes).toMatchObject([bridge, far]);
  });

  const none = { isSnapshot: false, isComplete: false, registrations: [], removed: [] };
  it.each<[string, rendezvous.Update, string]>([
    ['a snapshot', { ...none, isSnapshot: true, registrations: [record] }, `02 01 01 ${RECORD} 00`],
    ['a removal', { ...none, isComplete: true, removed: ['x'] }, '02 02 00 01 01 <x>'],
    [
      'a departure',
      { ...none, isSnapshot: true, departures: [{ service: 'math', agoMs: 300, offers }] },
      `02 01 00 00 04 <math> ac02 1c <${ROWS}>`,
    ],
  ])('sends an Update with %s', (_, update, literal) => {
    expectBytes(rendezvous.writeUpdate(update), literal);
    expect(rendezvous.readUpdate(bytes(literal))).toMatchObject(update);
  });

  it('sends a Ping', () => {
    const literal = '03 0f <["127.0.0.1:3"]>';
    expectBytes(rendezvous.writePing({ members: ['127.0.0.1:3'] }), literal);
    expect(rendezvous.readPing(bytes(literal))?.members).toEqual(['127.0.0.1:3']);
  });

  it('sends a Ping with locations', () => {
    const news = {
      members: ['a:3'],
      locations: [{ member: 'a:3', address: '10.0.0.1:3', id: 'r' }],
    };
    const literal = '03 07 <["a:3"]> 32 <[{"member":"a:3","address":"10.0.0.1:3","id":"r"}]>';
    expectBytes(rendezvous.writePing(news), literal);
    expect(rendezvous.readPing(bytes(literal))).toEqual(news);
  });
});

describe('the fast path', () => {
  const invitation = { port: 7600, ticket: Buffer.alloc(16, 0xaa), key: Buffer.alloc(32, 0xbb) };

  it('has its name among the features', () => {
    expect(new SwitchingConnection({} as SwitchingParts).features).toEqual(['fastPath']);
  });

  it.each<[Control, string]>([
    [{ type: 'ask' }, '02 01'],
    [{ type: 'offer', invitation }, `02 02 b01d0000 ${'aa'.repeat(16)} ${'bb'.repeat(32)}`],
    [{ type: 'moved' }, '02 03'],
    [{ type: 'back', after: 300 }, '02 04 2c010000'],
  ])('control frame %#', (control, literal) => {
    expectBytes(writeControl(control), literal);
    expect(readControl(bytes(literal))).toEqual(control);
  });

  it('puts a length and a count of frames read before each frame', () => {
    const [writes, frames]: Buffer[][] = [[], []];
    let arrive!: (chunk: Buffer) => void;
    const stream = new FrameStream({
      write: (chunk) => writes.push(chunk),
      on: (_: string, listener: typeof arrive) => (arrive = listener),
      cork() {},
      uncork() {},
      destroy() {},
    });
    stream.startReading((frame) => frames.push(frame));
    stream.send(bytes('<abc>'));
    arrive(bytes('02000000 01000000 <de>'));
    stream.tick();
    expectBytes(Buffer.concat(writes), '03000000 00000000 <abc> 00000000 01000000');
    expect([frames.map(String), stream.acknowledged]).toEqual([['de'], 1]);
  });
});
