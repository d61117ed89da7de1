import { OVERHEAD_BYTES, type Reply } from '../message/envelope.js';
import type { FullThreshold } from '../message/threshold.js';
import type { Connection, ConnectionListener } from '../network/network.js';
import type { Runtime } from '../runtime/runtime.js';
import { describeError } from '../runtime/log.js';
import { ProtocolError, type Reader } from './bytes.js';
import { greeting, readGreeting, Refusal } from './greeting.js';
import { FEATURES, isHello, type Hello, type PeerIdentity } from './hello.js';
import { Inbound, type Arrival } from './inbound.js';
import { Liveness } from './liveness.js';
import { Outbound } from './outbound.js';
import { ReadWindow, type WindowBudget } from './read-window.js';
import { readErrorCode, RecordType } from './records.js';
import { readReply, writeReply } from './reply-record.js';
import { Wire } from './wire.js';

/** What a node does with the traffic of its links. */
export interface Traffic {
  /** Undefined if the node has no handler for the route. */
  readonly thresholdOf: (route: string) => FullThreshold | undefined;
  isFull(): boolean;
  readonly inboxBytes: () => number;
  arrived(link: Link, arrival: Arrival): void;
  cancelled(link: Link, id: number): void;
  pulled(link: Link, id: number, values: number, bytes: number): void;
  replied(link: Link, reply: Reply): void;
  opened(link: Link): void;
  closed(link: Link, reason: string): void;
}

/** The node that a link belongs to. */
export interface LinkOwner extends Traffic {
  readonly runtime: Runtime;
  readonly identity: PeerIdentity;
  readonly maxPayloadBytes: number;
  readonly windows: WindowBudget;
  /** The peer became busy or stopped being so, said goodbye, or changed its pressure. */
  changed(link: Link): void;
  /** A frame has been read to its end. */
  progressed(link: Link): void;
}

export interface LinkEnd {
  connect(link: Link): Connection;
  /** The dialler speaks first. */
  readonly isDialler: boolean;
  /** Who must be at the other end. Without it, any other node may be. */
  readonly peer?: PeerIdentity;
}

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
  readonly outbound: Outbound;
  readonly inbound: Inbound;
  readonly wire: Wire;

  readonly #owner: LinkOwner;
  readonly #connection: Connection;
  readonly #isDialler: boolean;
  readonly #source = { id: '', address: '', clockOffset: 0, maxPayloadBytes: 0 };
  readonly #liveness = new Liveness();
  /** Absent if the peer keeps to the window of the greeting. */
  #window: ReadWindow | undefined;
  #saidFull = false;

  constructor(owner: LinkOwner, { connect, isDialler, peer }: LinkEnd) {
    this.#owner = owner;
    this.#isDialler = isDialler;
    this.peer = peer ?? { id: '', service: '', address: '' };
    this.wire = new Wire(owner.runtime.clock, (frame) => {
      if (this.state !== 'closed') this.#connection.send(frame);
    });
    this.outbound = new Outbound(this.wire);
    this.inbound = new Inbound(this.wire, owner.thresholdOf);
    this.#connection = connect(this);
    if (isDialler) this.#greet();
  }

  /** Whether this is one of the two ends of the node's link to itself. */
  get isLocal(): boolean {
    return this.peer.id === this.#owner.identity.id;
  }

  reply(reply: Reply): void {
    writeReply(this.wire.record(RecordType.Reply), reply);
    this.wire.wroteReply(reply.payload.size + OVERHEAD_BYTES);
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
    const isFull = this.#owner.isFull();
    if (isFull !== this.#saidFull) this.wire.record(RecordType.Pressure).number(isFull ? 1 : 0);
    this.#saidFull = isFull;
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
    if (this.isLocal) return;
    this.wire.acknowledgeSoon();
    if (this.state === 'opening' || this.wire.isAwaitingAck) {
      if (this.#liveness.isOverdue()) this.#setBusy(true);
    } else if (!this.isPeerLeaving && this.#liveness.isPingDue(this.outbound.written)) {
      this.wire.record(RecordType.Ping);
    }
  }

  frame(frame: Buffer): void {
    if (this.state === 'closed') return;
    this.#liveness.heard();
    try {
      if (this.state === 'opening') this.#readHello(frame);
      else this.#readRecords(this.wire.receive(frame));
    } catch (error) {
      return this.#breakOff(error);
    }
    if (this.state !== 'open') return;
    this.wire.notifyRead();
    if (this.isLocal) this.wire.acknowledgeSoon();
    this.outbound.writeBacklog();
    this.#setBusy(false);
    this.#owner.progressed(this);
  }

  closed(reason: string): void {
    if (this.state === 'closed') return;
    this.state = 'closed';
    this.wire.closed();
    this.#window?.close();
    this.#owner.closed(this, reason);
  }

  #greet(): void {
    const { identity, windows, runtime } = this.#owner;
    const isFull = (this.#saidFull = this.#owner.isFull());
    const hello: Hello = {
      ...identity,
      to: this.peer.id,
      windowBytes: windows.leastBytes,
      isFull,
      features: FEATURES,
      now: runtime.clock.now(),
    };
    this.#connection.send(greeting('node', hello));
  }

  #readHello(frame: Buffer): void {
    const hello = readGreeting(frame, 'node', isHello);
    const { id, service, address, to, windowBytes, isFull, now, features = [] } = hello;
    const { identity, maxPayloadBytes } = this.#owner;
    if (to !== identity.id) throw new Refusal(`${to} is no longer at that address`);
    const isExpected = this.peer.id ? id === this.peer.id : id !== '' && id !== identity.id;
    if (!isExpected) throw new ProtocolError('the greeting names the wrong node');
    this.peer = { id, service, address };
    Object.assign(this.#source, { id, address, maxPayloadBytes });
    if (!this.#isDialler) this.#greet();
    this.wire.heardClock(now);
    this.outbound.windowBytes = windowBytes;
    if (features.includes('window')) this.#window = this.#openWindow();
    this.state = 'open';
    if (isFull) this.#squeeze(true);
    this.reportPressure();
    this.#owner.opened(this);
  }

  #openWindow(): ReadWindow {
    return new ReadWindow(this.#owner.windows, (windowBytes, onHeard) => {
      this.wire.record(RecordType.Window).number(windowBytes);
      this.wire.whenRead(onHeard);
    });
  }

  #readRecords(input: Reader): void {
    const owner = this.#owner;
    let messageBytes = 0;
    this.#source.clockOffset = this.wire.clockOffset;
    while (!input.isAtEnd && this.state === 'open') {
      const type = input.number();
      switch (type) {
        case RecordType.Message: {
          const arrival = this.inbound.read(input, this.#source);
          if (!arrival) break;
          messageBytes += arrival.size;
          owner.arrived(this, arrival);
          break;
        }
        case RecordType.Reply:
          owner.replied(this, readReply(input, owner.maxPayloadBytes));
          break;
        case RecordType.Done:
          this.outbound.settle(input.number()).finished(undefined);
          break;
        case RecordType.Failed: {
          const [id, code] = [input.number(), readErrorCode(input)];
          this.outbound.settle(id).finished(code);
          break;
        }
        case RecordType.Return:
          this.outbound.settle(input.number()).returned(true);
          break;
        case RecordType.Open:
          this.inbound.openChannel(input);
          break;
        case RecordType.Cancel:
          owner.cancelled(this, input.number());
          break;
        case RecordType.Pull:
          owner.pulled(this, input.number(), input.number(), input.number());
          break;
        case RecordType.Ping:
          this.wire.acknowledgeSoon();
          break;
        case RecordType.Window:
          this.outbound.windowBytes = input.number();
          break;
        case RecordType.Pressure:
          this.#squeeze(input.number() !== 0);
          owner.changed(this);
          break;
        case RecordType.Goodbye:
          this.isPeerLeaving = true;
          this.outbound.recall(input.number());
          owner.changed(this);
          break;
        case RecordType.Close:
          this.isPeerLeaving = true;
          this.wire.flush();
          this.close('it shut down');
          break;
        default:
          throw new ProtocolError(`a record has the unknown type ${type}`);
      }
    }
    if (messageBytes > 0 && this.state === 'open') this.#window?.received(messageBytes);
  }

  #squeeze(isSqueezed: boolean): void {
    this.outbound.isSqueezed = isSqueezed;
    this.outbound.recall();
  }

  #setBusy(isBusy: boolean): void {
    if (this.isBusy === isBusy) return;
    this.isBusy = isBusy;
    if (isBusy) this.outbound.recall();
    this.#owner.changed(this);
  }

  #breakOff(error: unknown): void {
    const reason = describeError(error);
    if (this.state === 'opening' && !this.#isDialler) {
      this.#connection.send(greeting('node', { refusal: reason }));
    }
    if (!(error instanceof Refusal)) {
      const peer = this.peer.id || 'a caller';
      this.#owner.runtime.log.warnSparingly('protocol', `Closed the link to ${peer}: ${reason}.`);
    }
    this.close(reason);
  }
}
