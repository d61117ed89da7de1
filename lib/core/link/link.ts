import type { Reply } from '../message/envelope.js';
import type { KinoErrorCode } from '../message/kino-error.js';
import type { Connection, ConnectionListener, Path } from '../network/network.js';
import { describeError } from '../runtime/log.js';
import type { Runtime } from '../runtime/runtime.js';
import { ProtocolError, type Reader } from './bytes.js';
import { greeting, readGreeting, Refusal } from './greeting.js';
import { checkHello, FEATURES, type Feature, type Hello, type PeerIdentity } from './hello.js';
import { LinkReceiver, type CreditLimits, type Delivery } from './link-receiver.js';
import { LinkSender, type Channel, type CopyTracker } from './link-sender.js';
import { Liveness } from './liveness.js';
import { Account, type Outbox } from './outbox.js';
import { ReadWindow, type WindowBudget } from './read-window.js';
import { MAX_ROUTE_BYTES, readErrorCode, RecordType } from './records.js';
import { readReply, writeReply } from './reply-record.js';
import { stallWarning } from './stall-warning.js';
import { Wire } from './wire.js';

/** Takes the messages that arrive on links: a node's inbox. */
export interface DeliverySink extends CreditLimits {
  readonly isFull: boolean;
  readonly bytes: number;
  opened(link: Link): void;
  /** A delivery that `isOverdrawn` must not start before `LinkReceiver.coverNext` has returned it. */
  arrived(link: Link, delivery: Delivery): void;
  cancelled(link: Link, id: number): void;
  pulled(link: Link, id: number, values: number, bytes: number): void;
  closed(link: Link, reason: string): void;
}

/** Takes the replies that arrive on links: a node's calls. */
export interface ReplySink {
  replied(link: Link, reply: Reply): void;
  closed(link: Link, reason: string): void;
}

/** Follows the state of links: a node's table of peers. */
export interface LinkObserver {
  opened(link: Link): void;
  /** The peer has become busy, or has stopped being so. */
  busyChanged(link: Link): void;
  /** The peer has said goodbye, or its inbox has filled or has room again. */
  changed(link: Link): void;
  closed(link: Link, reason: string): void;
}

/** What a feature adds to every link. */
export interface LinkPlugin {
  /** The name under which the greeting lists it. */
  readonly feature?: Feature;
  /** Returns false, and reads nothing, if records of this type are not its own. */
  readRecord?(type: number, input: Reader, link: Link): boolean;
}

/** Decides with whom a node may have a link. */
export interface LinkGuard {
  /** Whether every peer must prove a key, so that none is of a release before those. */
  readonly enforces: boolean;
  /** Why a peer that gives this name, and has proved this key, is refused. */
  refusalOfPeer(peer: PeerIdentity, key: string | undefined): string | undefined;
}

/** The parts of a node that its links talk to. */
export interface LinkParts extends Runtime {
  readonly identity: PeerIdentity;
  readonly maxPayloadBytes: number;
  readonly outbox: Outbox;
  readonly windows: WindowBudget;
  readonly inbox: DeliverySink;
  readonly calls: ReplySink;
  /** `resume` is called after each frame, since that may have returned credit. */
  readonly router: CopyTracker & { resume(): void };
  readonly peers: LinkObserver;
  readonly plugins: readonly LinkPlugin[];
  readonly access: LinkGuard;
}

export interface LinkEnd {
  connect(link: Link): Connection;
  /** The dialler speaks first. */
  readonly isDialler: boolean;
  /** Who must be at the other end. Without it, any other node may be. */
  readonly peer?: PeerIdentity;
}

/** A message is old after this many ticks, or at most twice as many. */
const AGE_TICKS = 50;
/** What a reply takes up in a frame beside its payload. A failure's text is most of that. */
const REPLY_BYTES = 256;
/**
 * Even a reply that refuses a request takes memory. So the link is closed if its peer keeps sending
 * and leaves this much unread, beyond twice the outbox's limit.
 */
const UNREAD_REPLY_SLACK_BYTES = 64 * 1024 * 1024;

/**
 * One conversation between two nodes, in both directions, over one connection.
 *
 * - `opening`: the greetings are not exchanged yet. Messages wait; replies may go.
 * - `open`: until the connection closes, either side breaks the protocol, or the peer says Close.
 * - `closed`: for good. Another conversation needs another link.
 */
export class Link implements ConnectionListener {
  state: 'opening' | 'open' | 'closed' = 'opening';
  peer: PeerIdentity;
  /** The peer's connection is there, but its JavaScript is silent. */
  isBusy = false;
  /** The peer accepts no more messages, on any link. */
  isPeerLeaving = false;
  /** Whether the peer takes packed payloads. That is not known before its greeting. */
  readsPacked: boolean | undefined;
  /** Whether this is one of the two ends of the node's link to itself. */
  readonly isLocal: boolean;
  readonly sender: LinkSender;
  readonly receiver: LinkReceiver;
  readonly wire: Wire;
  /** What the outbox holds in replies that the peer has not read. */
  readonly unreadReplies = new Account();

  readonly #parts: LinkParts;
  readonly #connection: Connection;
  readonly #isDialler: boolean;
  readonly #remote = { id: '', service: '', address: '', clockOffset: 0, maxPayloadBytes: 0 };
  readonly #liveness = new Liveness();
  #framesHeard = 0;
  #ticks = 0;
  /** Absent if the peer lacks the feature `window`, and so keeps the read window of the greeting. */
  #window: ReadWindow | undefined;
  #saidFull = false;

  constructor(parts: LinkParts, { connect, isDialler, peer }: LinkEnd) {
    this.#parts = parts;
    this.#isDialler = isDialler;
    this.peer = peer ?? { id: '', service: '', address: '' };
    this.isLocal = this.peer.id === parts.identity.id;
    this.wire = new Wire(parts.clock, (frame) => {
      if (this.state !== 'closed') this.#connection.send(frame);
    });
    this.sender = new LinkSender(this.wire, parts.router, parts.clock, parts.outbox);
    this.receiver = new LinkReceiver(this.wire, parts.inbox, parts.windows.mostBytes);
    this.#connection = connect(this);
    if (isDialler) this.#greet();
  }

  /** Whether the greetings were ever exchanged. */
  get hasOpened(): boolean {
    return this.#remote.id !== '';
  }

  get readsBatches(): boolean {
    return this.sender.features.includes('batch');
  }

  get path(): Path | undefined {
    return this.#connection.path;
  }

  /** A peer without the feature `access` would take `FORBIDDEN` for a breach of the protocol. */
  codeFor(code: KinoErrorCode): KinoErrorCode {
    const isKnown =
      this.isLocal || this.sender.features.includes('access') || this.#parts.access.enforces;
    return code === 'FORBIDDEN' && !isKnown ? 'UNAVAILABLE' : code;
  }

  /** Why the peer may not have this link, as the policy stands now. */
  refusalOf(peer: PeerIdentity): string | undefined {
    if (this.isLocal) return undefined;
    return this.#parts.access.refusalOfPeer(peer, this.#connection.peerKey);
  }

  /** The reply counts against the outbox until the peer has read it. */
  reply(reply: Reply): void {
    if (this.state === 'closed') return;
    const { failure } = reply;
    if (failure) reply = { ...reply, failure: { ...failure, code: this.codeFor(failure.code) } };
    writeReply(this.wire.record(RecordType.Reply), reply);
    this.wire.wroteReply(reply.payload.size + REPLY_BYTES, reply.isLast);
    this.#countReplies();
  }

  /** The caller of message `id` has stopped waiting. */
  cancel(id: number): void {
    this.wire.record(RecordType.Cancel).number(id);
  }

  /** The reader of the stream that answers message `id` has taken this much. */
  pull(id: number, values: number, bytes: number): void {
    this.wire.record(RecordType.Pull).number(id).number(values).number(bytes);
  }

  /** Tells the peer whether this node's inbox is full, if that is news. */
  reportPressure(): void {
    const { isFull } = this.#parts.inbox;
    if (isFull !== this.#saidFull) this.wire.record(RecordType.Pressure).number(isFull ? 1 : 0);
    this.#saidFull = isFull;
  }

  /** Tells the peer that the channel is blocked and nothing on it finishes, for its log. */
  reportStall({ id, route }: Channel): void {
    if (id < 0 || this.isLocal || !this.sender.features.includes('stalled')) return;
    this.wire.record(RecordType.Stalled).number(id).text(route);
  }

  /** Asks the peer to close the connection, which shows that it has read everything. */
  askToClose(): void {
    this.wire.record(RecordType.Close);
  }

  close(reason: string): void {
    if (this.state === 'closed') return;
    this.#connection.close();
    this.closed(reason);
  }

  /** Called every `TICK_MS`. */
  tick(): void {
    this.#window?.tick();
    this.wire.tick();
    if (this.isLocal) return;
    if (++this.#ticks % AGE_TICKS === 0) this.sender.reviewAges();
    this.#liveness.heard(this.#framesHeard);
    if (this.state === 'opening' || this.wire.isAwaitingAck) {
      if (this.#liveness.isOverdue()) this.#setBusy(true);
    } else if (!this.isPeerLeaving && this.#liveness.isPingDue(this.sender.written)) {
      this.wire.record(RecordType.Ping);
    }
  }

  frame(frame: Buffer): void {
    if (this.state === 'closed') return;
    this.#framesHeard++;
    try {
      if (this.state === 'opening') this.#readHello(frame);
      else this.#readRecords(this.wire.receive(frame));
    } catch (error) {
      return this.#breakOff(error);
    }
    if (this.state !== 'open') return;
    const { receivedBytes } = this.receiver;
    if (this.#window && receivedBytes > this.#window.reviewAt) this.#window.review(receivedBytes);
    this.wire.notifyRead();
    if (this.isLocal) this.wire.acknowledgeSoon();
    this.sender.writeBacklog();
    this.#setBusy(false);
    this.#countReplies();
    this.#parts.router.resume();
  }

  closed(reason: string): void {
    if (this.state === 'closed') return;
    const { outbox, peers } = this.#parts;
    this.state = 'closed';
    this.wire.closed();
    this.#window?.close();
    outbox.remove(this.unreadReplies, this.unreadReplies.bytes);
    peers.closed(this, reason);
  }

  #greet(): void {
    const { identity, windows, clock, inbox, plugins } = this.#parts;
    const added = plugins.flatMap(({ feature }) => feature ?? []);
    const hello: Hello = {
      ...identity,
      to: this.peer.id,
      windowBytes: windows.leastBytes,
      isFull: (this.#saidFull = inbox.isFull),
      now: clock.now(),
      features: [...FEATURES, ...added, ...(this.#connection.features ?? [])],
    };
    this.#connection.send(greeting('node', hello));
  }

  #readHello(frame: Buffer): void {
    const hello = readGreeting(frame, 'node', checkHello);
    const { id, service, address, to, windowBytes, isFull, now, features = [] } = hello;
    const { identity, maxPayloadBytes, peers } = this.#parts;
    if (to !== identity.id) throw new Refusal(`${to} is no longer at that address`);
    const isExpected = this.peer.id ? id === this.peer.id : id !== '' && id !== identity.id;
    if (!isExpected) throw new ProtocolError('the greeting names the wrong node');
    const refusal = this.refusalOf(hello);
    if (refusal) throw new Refusal(refusal);
    this.peer = { id, service, address };
    this.sender.features = features;
    Object.assign(this.#remote, this.peer, { maxPayloadBytes });
    if (!this.#isDialler) this.#greet();
    this.#connection.agree?.(features);
    this.wire.heardClock(now);
    this.sender.windowBytes = windowBytes;
    if (features.includes('window')) this.#window = this.#openWindow();
    this.state = 'open';
    this.isBusy = false;
    this.readsPacked = features.includes('packed');
    // What waits was admitted at its packed size, so the router must place it again.
    if (!this.readsPacked) this.sender.recall();
    if (isFull) this.#setPressure(true);
    this.reportPressure();
    peers.opened(this);
  }

  #openWindow(): ReadWindow {
    return new ReadWindow(this.#parts.windows, (windowBytes, onHeard) => {
      this.wire.record(RecordType.Window).number(windowBytes);
      this.wire.whenRead(onHeard);
    });
  }

  #readRecords(input: Reader): void {
    const { inbox, calls, peers, plugins, maxPayloadBytes } = this.#parts;
    this.#remote.clockOffset = this.wire.clockOffset;
    while (!input.isAtEnd && this.state === 'open') {
      const type = input.number();
      switch (type) {
        case RecordType.Message: {
          const delivery = this.receiver.read(input, this.#remote);
          if (delivery) inbox.arrived(this, delivery);
          break;
        }
        case RecordType.Reply:
          calls.replied(this, readReply(input, maxPayloadBytes));
          break;
        case RecordType.Done:
          this.sender.finished(input.number(), undefined);
          break;
        case RecordType.Failed:
          this.sender.finished(input.number(), readErrorCode(input));
          break;
        case RecordType.Return:
          this.sender.returned(input.number());
          break;
        case RecordType.Open:
          this.receiver.openChannel(input);
          break;
        case RecordType.Cancel:
          inbox.cancelled(this, input.number());
          break;
        case RecordType.Pull:
          inbox.pulled(this, input.number(), input.number(), input.number());
          break;
        case RecordType.Ping:
          this.wire.acknowledgeSoon();
          break;
        case RecordType.Window:
          this.sender.windowBytes = input.number();
          break;
        case RecordType.Stalled:
          this.#logStall(
            this.receiver.readChannel(input).load.messages,
            input.text(MAX_ROUTE_BYTES),
          );
          break;
        case RecordType.Pressure:
          this.#setPressure(input.number() !== 0);
          peers.changed(this);
          break;
        case RecordType.Goodbye:
          this.isPeerLeaving = true;
          this.sender.recall(input.number());
          peers.changed(this);
          break;
        case RecordType.Close:
          this.isPeerLeaving = true;
          this.wire.flush();
          this.close('it shut down');
          break;
        default:
          if (plugins.some((plugin) => plugin.readRecord?.(type, input, this))) break;
          throw new ProtocolError(`a record has the unknown type ${type}`);
      }
    }
  }

  #logStall(unfinished: number, route: string): void {
    const { log, identity } = this.#parts;
    const { id, service } = this.peer;
    const warning = stallWarning(
      route,
      `This node of "${identity.service}"`,
      service ? `"${service}" (${id})` : id,
      unfinished,
    );
    log.warnSparingly(`stall ${route}`, warning);
  }

  #countReplies(): void {
    const { outbox } = this.#parts;
    const account = this.unreadReplies;
    if (this.state === 'closed') return;
    outbox.add(account, this.wire.unreadReplyBytes - account.bytes);
    if (account.bytes > 2 * outbox.maxBytes + UNREAD_REPLY_SLACK_BYTES) {
      this.close('it sends requests and does not read their replies');
    }
  }

  #setPressure(isUnderPressure: boolean): void {
    this.sender.isUnderPressure = isUnderPressure;
    this.sender.recall();
  }

  #setBusy(isBusy: boolean): void {
    if (this.isBusy === isBusy) return;
    this.isBusy = isBusy;
    if (isBusy) this.sender.recall();
    this.#parts.peers.busyChanged(this);
  }

  #breakOff(error: unknown): void {
    const reason = describeError(error);
    if (this.state === 'opening' && !this.#isDialler) {
      this.#connection.send(greeting('node', { refusal: reason }));
    }
    if (!(error instanceof Refusal)) {
      const peer = this.peer.id || 'a caller';
      this.#parts.log.warnSparingly('protocol', `Closed the link to ${peer}: ${reason}.`);
    }
    this.close(reason);
  }
}
