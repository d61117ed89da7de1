import { greeting, readGreeting } from '../../../../lib/core/link/greeting.js';
import { checkHello } from '../../../../lib/core/link/hello.js';
import { readMessage, writeMessage } from '../../../../lib/core/link/message-record.js';
import { RecordType } from '../../../../lib/core/link/records.js';
import { readReply, writeReply } from '../../../../lib/core/link/reply-record.js';
import { Wire } from '../../../../lib/core/link/wire.js';
import { Envelope, ReplyTo, type Reply } from '../../../../lib/core/message/envelope.js';
import { payloadOf } from '../../../../lib/core/message/payload.js';
import { DEFAULT_THRESHOLD } from '../../../../lib/core/message/threshold.js';
import { dialAddress, formatAddress } from '../../../../lib/core/network/address.js';
import type { Credential } from '../../../../lib/core/network/credential.js';
import type { Connection, Host } from '../../../../lib/core/network/network.js';
import { zmqNetwork } from '../../../../lib/core/network/zmq/zmq-network.js';
import { writeRegistration } from '../../../../lib/core/rendezvous/protocol.js';
import { Registration } from '../../../../lib/core/rendezvous/registration.js';
import { systemClock } from '../../../../lib/core/runtime/clock.js';
import { Log } from '../../../../lib/core/runtime/log.js';
import { SECRET, type GuardedNetwork } from '../../../support/access.js';
import { closeLater } from '../../../support/closing.js';
import type { App } from '../../../support/cluster.js';
import { until } from '../../../support/waiting.js';

/* A member that speaks the wire protocol, and has none of a node's checks. */

export const json = (value: unknown) =>
  payloadOf('json', Buffer.from(JSON.stringify(value)), false);

/** All the traits with which an offer takes requests and events, durable ones too. */
export const GREEDY = 1 | 2 | 4 | 1024;

const silent = new Log({ log() {}, warn() {}, error() {} }, systemClock);
let rogues = 0;

/** What has come on a connection, and why it has closed. */
export class Ear {
  readonly frames: Buffer[] = [];
  reason: string | undefined;

  frame(frame: Buffer) {
    this.frames.push(frame);
  }

  closed(reason: string) {
    this.reason = reason;
  }

  /** The greeting that answers, or else the reason for hanging up. */
  async answer() {
    await until(() => this.frames[0] ?? this.reason);
    return this.frames[0]
      ? JSON.parse(this.frames[0].toString().slice(4))
      : { hungUp: this.reason };
  }
}

export class RogueLink extends Ear {
  readonly messages: Envelope[] = [];
  readonly replies: Reply[] = [];
  /** How each message of its own has ended: `done`, `returned`, or an error code. */
  readonly ends: string[] = [];
  connection!: Connection;
  readonly #wire = new Wire(systemClock, (frame) => this.connection.send(frame));
  readonly #channels: any[] = [];
  readonly #opened: string[] = [];
  #sent = 0;

  constructor(
    private readonly rogue: Rogue,
    private readonly isDialler: boolean,
  ) {
    super();
  }

  override frame(frame: Buffer) {
    super.frame(frame);
    if (this.frames.length > 1) return this.#read(frame);
    if (!this.isDialler)
      this.connection.send(this.rogue.hello(readGreeting(frame, 'node', checkHello).id));
  }

  /** Sends one message, and resolves to how that has ended. */
  async send(channel: string, fields: Partial<Envelope> = {}, audience: any = 0) {
    const serial = ++this.#sent;
    const plain = { route: channel, serial, hops: 0, payload: json({}), deadline: Infinity };
    const envelope = new Envelope({ ...plain, ...fields } as Envelope);
    if (!this.#opened.includes(channel)) {
      this.#opened.push(channel);
      this.#wire.record(RecordType.Open).text(channel);
    }
    const out = this.#wire.record(RecordType.Message).number(this.#opened.indexOf(channel));
    writeMessage(
      out,
      { envelope, audience, attempt: 1 },
      { name: channel, lastCallback: undefined },
      false,
    );
    return await until(() => this.ends[serial - 1] ?? (this.reason && 'hung up'));
  }

  reply(reply: Partial<Reply> & { callId: number }) {
    writeReply(this.#wire.record(RecordType.Reply), { isLast: true, payload: json({}), ...reply });
  }

  finish(message: number) {
    this.#wire.record(RecordType.Done).number(message);
  }

  #read(frame: Buffer) {
    const input = this.#wire.receive(frame);
    const peer = { id: '', service: '', address: '', clockOffset: 0, maxPayloadBytes: 2 ** 24 };
    while (!input.isAtEnd) {
      const type = input.number();
      if (type === RecordType.Open) this.#channels.push({ name: input.text(1_024) });
      else if (type === RecordType.Message)
        this.messages.push(readMessage(input, this.#channels[input.number()], peer).envelope);
      else if (type === RecordType.Reply) this.replies.push(readReply(input, 2 ** 24));
      else if (type === RecordType.Done) this.ends[input.number() - 1] = 'done';
      else if (type === RecordType.Return) this.ends[input.number() - 1] = 'returned';
      else if (type === RecordType.Failed) this.ends[input.number() - 1] = input.text(64);
      else if (type === RecordType.Close) this.connection.close();
      else if (type !== RecordType.Ping) input.number();
    }
    this.#wire.acknowledgeSoon();
  }
}

export class Rogue {
  readonly id: string;
  address = '';
  host!: Host;
  /** Those that others have dialled. */
  readonly links: RogueLink[] = [];

  private constructor(
    private readonly network: GuardedNetwork,
    readonly service: string,
    readonly credential: Credential | undefined,
  ) {
    this.id = `${service}-${String(++rogues).padStart(12, '0')}`;
  }

  /** With `null` it has only the secret. */
  static async start(
    network: GuardedNetwork,
    service: string,
    given: Credential | null = network.credentials[service],
  ) {
    const credential = given ?? undefined;
    const rogue = new Rogue(network, service, credential);
    const settings = { owner: rogue.id, secrets: [SECRET], credential, keepsSharedKey: true };
    rogue.host = await zmqNetwork.attach({ ...settings, timeoutMs: 10_000, log: silent });
    const listener = await rogue.host.listen({ host: '127.0.0.1', port: 0 }, (connection) => {
      const link = Object.assign(new RogueLink(rogue, false), { connection });
      rogue.links.push(link);
      return link;
    });
    rogue.address = formatAddress(closeLater(listener).address);
    return rogue;
  }

  get identity() {
    return { id: this.id, service: this.service, address: this.address };
  }

  /** Every message that it has been sent. */
  get messages() {
    return this.links.flatMap(({ messages }) => messages);
  }

  hello(to: string, claims: object = {}) {
    const { id, service, address } = this;
    const fields = {
      to,
      windowBytes: 2 ** 20,
      isFull: false,
      now: systemClock.now(),
      features: ['undo', 'access'],
    };
    return greeting('node', { id, service, address, ...fields, ...claims });
  }

  /** What has a message wait for this rogue, or for the caller that `callback` names. */
  replyTo(callback: object = {}, id = 1) {
    const own = {
      node: this.id,
      address: this.address,
      wants: 'value',
      expect: [],
      codec: 'json',
      maxBytes: 1_024,
    };
    return new ReplyTo({
      callback: { ...own, ...callback } as any,
      id,
      branch: '',
      expiry: Infinity,
    });
  }

  dial<Listener extends Ear>(address: string, key: string, first: Buffer, listener: Listener) {
    const connection = closeLater(this.host.dial(dialAddress(address, 'address'), listener, [key]));
    connection.send(first);
    return Object.assign(listener, { connection });
  }

  /** Dials an app, and resolves when that has answered or hung up. */
  async link(app: App, claims: object = {}) {
    const { address } = app.client.nodes()[0];
    const link = this.dial(
      address,
      app.server.stats().access!.key!,
      this.hello(app.id, claims),
      new RogueLink(this, true),
    );
    await link.answer();
    return link;
  }

  /** Registers these routes, and with `beyond` those of a node that it claims to be a bridge to. */
  register(
    routes: string[],
    {
      claims = {},
      beyond,
    }: { claims?: object; beyond?: { id: string; service: string; routes: string[] } } = {},
  ) {
    const { id, service, address, network } = this;
    const gateway = { id, service, address, ...claims };
    const describe = (
      own: { id: string; service: string },
      offered: string[],
      distance: number,
    ) => ({
      ...own,
      gateway,
      distance,
      maxMessageBytes: 2 ** 20,
      offers: new Map(
        offered.map((route) => [route, { traits: GREEDY, threshold: DEFAULT_THRESHOLD }]),
      ),
    });
    const relayed = beyond ? [describe(beyond, beyond.routes, 1)] : [];
    const hello = greeting('rendezvous', { node: { id, service, address } });
    const ear = this.dial(network.address, network.own.key, hello, new Ear());
    ear.connection.send(
      writeRegistration(Registration.of(describe(gateway, routes, 0), 1, relayed)),
    );
    return ear;
  }

  /** As `register`, and resolves when the apps have heard. */
  async offer(...given: Parameters<Rogue['register']>) {
    const ear = this.register(...given);
    await this.network.spread(this.id, true);
    return ear;
  }
}
