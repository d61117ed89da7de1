import type { Clock } from '../../runtime/clock.js';
import type { Connection, ConnectionListener, Path } from '../network.js';
import { isControl, readControl, writeControl, type Control, type Invitation } from './control.js';
import { FrameStream, type ByteStream } from './frame-stream.js';

export const TICK_MS = 500;
/** An attempt ends after this many ticks without a socket, or without an answer on it. */
const PATIENCE_TICKS = { opening: 10, silent: 4 };
/** Real traffic is this much within `withinMs`. Acknowledgements and pings are too small to count. */
export const TRAFFIC = { frames: 32, bytes: 1024 * 1024, withinMs: 10_000, leastFrameBytes: 16 };
/**
 * The wait before another attempt. It starts over after a socket that lasted `lastedMs`, and grows
 * no further than that for a port that can be reached.
 */
const RETRY = { firstMs: 5_000, factor: 4, maxMs: 600_000, lastedMs: 60_000 };

/**
 * Once the kernel's buffer is full, Node refills it only once in each turn of the event loop. ZeroMQ's
 * thread does so all the time, so a connection with this much queued is better off there.
 */
const MAX_QUEUED_BYTES = 8 * 1024 * 1024;

const FEATURES = ['fastPath'];

/** Hears how the opening of a direct socket goes. */
export interface Opening {
  opened(socket: ByteStream): void;
  failed(problem: string): void;
}

/** Gives up on an opening. */
export type Abort = () => void;

/** How one end of a connection comes by a direct socket: the dialler connects, and the other invites. */
export type SocketSource =
  | { connect(invitation: Invitation, opening: Opening): Abort }
  | { invite(send: (invitation: Invitation) => void, opening: Opening): Abort };

export interface SwitchingParts {
  readonly clock: Clock;
  readonly sockets: SocketSource;
  /** A connection is in it while it wants `tick` to be called. */
  readonly ticking: Pick<Set<SwitchingConnection>, 'add' | 'delete'>;
}

/** One try at a direct socket. Each end says `back` once in it, and it is over when both have. */
class Attempt {
  abort: Abort | undefined;
  stream: FrameStream | undefined;
  ticks = 0;
  hasPeerMoved = false;
  hasSaidBack = false;
}

/**
 * A ZeroMQ connection that moves its frames to a direct socket once it carries real traffic.
 *
 * Each direction moves by itself. The sender says `moved` as its last frame on ZeroMQ, and the
 * receiver reads the socket only from then on, so nothing overtakes. Whatever goes wrong, the sender
 * says `back` and repeats on ZeroMQ the frames that it does not know to be read, and the receiver
 * skips those that it has. So only ZeroMQ ever decides that the connection has ended.
 */
export class SwitchingConnection implements Connection, ConnectionListener {
  readonly features = FEATURES;
  readonly #parts: SwitchingParts;
  #base!: Connection;
  #listener!: ConnectionListener;
  #attempt: Attempt | undefined;
  /** Set while this end's frames go on the direct socket. */
  #outgoing: FrameStream | undefined;
  #framesToSkip = 0;
  #problem: string | undefined;
  #isPeerAble = false;
  #isClosed = false;
  #traffic = { frames: 0, bytes: 0, since: -Infinity };
  #retry = { at: -Infinity, waitMs: RETRY.firstMs };

  constructor(parts: SwitchingParts) {
    this.#parts = parts;
  }

  /** A direct socket is opened with a key that has come over ZeroMQ, so it leads to the same peer. */
  get peerKey(): string | undefined {
    return this.#base.peerKey;
  }

  get path(): Path {
    return this.#outgoing ? { name: 'direct' } : { name: 'zeromq', problem: this.#problem };
  }

  /** The ZeroMQ connection and its listener are set later, since each is made with this object. */
  set base(base: Connection) {
    this.#base = base;
  }

  set listener(listener: ConnectionListener) {
    this.#listener = listener;
  }

  agree(peerFeatures: readonly string[]): void {
    this.#isPeerAble = peerFeatures.includes('fastPath');
    if (!this.#isPeerAble) this.#problem = 'its other end has no fast path';
  }

  send(frame: Buffer): void {
    if ((this.#outgoing?.queuedBytes ?? 0) > MAX_QUEUED_BYTES)
      this.fallBack('its socket fell behind');
    if (this.#outgoing) return this.#outgoing.send(frame);
    this.#base.send(frame);
    this.#count(frame);
  }

  close(): void {
    this.fallBack('the connection closed');
    this.#end();
    this.#base.close();
  }

  frame(frame: Buffer): void {
    if (this.#isPeerAble && isControl(frame)) return this.#obey(readControl(frame));
    if (this.#framesToSkip > 0) return void this.#framesToSkip--;
    this.#count(frame);
    this.#listener.frame(frame);
  }

  /** The other end's last frames may still wait in the socket, so it is read until it falls silent. */
  closed(reason: string): void {
    const { clock } = this.#parts;
    const stream = this.#attempt?.hasPeerMoved ? this.#attempt.stream : undefined;
    const finish = (): void => {
      if (this.#isClosed) return;
      this.#end();
      this.#listener.closed(reason);
    };
    const chunks = stream?.chunks;
    const look = (): void => (stream?.chunks === chunks ? finish() : this.closed(reason));
    if (stream) clock.nextTurn(() => clock.nextTurn(look));
    else finish();
  }

  /** Called every `TICK_MS`. Ticks are counted, not time, since this event loop may have been blocked. */
  tick(): void {
    const attempt = this.#attempt!;
    attempt.ticks++;
    if (!attempt.hasPeerMoved && attempt.ticks > PATIENCE_TICKS.opening) {
      const isDialling = 'connect' in this.#parts.sockets && attempt.abort && !attempt.stream;
      this.fallBack(isDialling ? 'its port did not answer' : 'its other end did not follow');
    } else if ((attempt.stream?.tick() ?? 0) > PATIENCE_TICKS.silent) {
      this.fallBack('its socket fell silent');
    }
  }

  /** Gives up the direct socket, or the attempt at one. */
  fallBack(problem: string): void {
    const attempt = this.#attempt;
    if (!attempt || attempt.hasSaidBack) return;
    const { stream } = attempt;
    attempt.hasSaidBack = true;
    this.#problem = problem;
    this.#letGo(attempt);
    this.#say({ type: 'back', after: stream?.acknowledged ?? 0 });
    for (let frame; (frame = stream?.unread.shift());) this.#base.send(frame);
  }

  /** The dialler watches the traffic both ways, and asks for a direct socket when there is enough. */
  #count({ length }: Buffer): void {
    const { clock, sockets } = this.#parts;
    const mayAsk = this.#isPeerAble && !this.#attempt && !this.#isClosed && 'connect' in sockets;
    if (!mayAsk || length < TRAFFIC.leastFrameBytes) return;
    const now = clock.now();
    if (now > this.#traffic.since + TRAFFIC.withinMs) {
      this.#traffic = { frames: 0, bytes: 0, since: now };
    }
    const traffic = this.#traffic;
    traffic.frames++;
    traffic.bytes += length;
    const isEnough = traffic.frames >= TRAFFIC.frames || traffic.bytes >= TRAFFIC.bytes;
    if (!isEnough || now < this.#retry.at) return;
    this.#begin();
    this.#say({ type: 'ask' });
  }

  #obey(control: Control | undefined): void {
    const { sockets } = this.#parts;
    const attempt = this.#attempt;
    if (this.#isClosed) return;
    if (control?.type === 'ask' && !attempt && 'invite' in sockets) {
      const begun = this.#begin();
      const offer = (invitation: Invitation): void => this.#say({ type: 'offer', invitation });
      begun.abort = sockets.invite(offer, this.#openingOf(begun));
    } else if (control?.type === 'offer' && attempt && !attempt.abort && 'connect' in sockets) {
      if (attempt.hasSaidBack) return;
      attempt.abort = sockets.connect(control.invitation, this.#openingOf(attempt));
    } else if (control?.type === 'moved' && attempt && !attempt.hasPeerMoved) {
      attempt.hasPeerMoved = true;
      this.#follow(attempt);
    } else if (control?.type === 'back' && attempt) this.#conclude(attempt, control.after);
    else {
      this.close();
      this.#listener.closed('its other end broke the rules of the fast path');
    }
  }

  #begin(): Attempt {
    this.#parts.ticking.add(this);
    return (this.#attempt = new Attempt());
  }

  #openingOf(attempt: Attempt): Opening {
    const failed = (problem: string): void => {
      if (this.#attempt === attempt) this.fallBack(problem);
    };
    const opened = (socket: ByteStream): void => {
      attempt.stream = new FrameStream(socket);
      socket.on('close', () => failed('its socket closed'));
      // Only the inviter can tell whose socket this is. The dialler waits for its word.
      if ('invite' in this.#parts.sockets) this.#move(attempt.stream);
      this.#follow(attempt);
    };
    return { opened, failed };
  }

  #move(stream: FrameStream): void {
    this.#say({ type: 'moved' });
    this.#outgoing = stream;
  }

  /** Reads and writes the socket, once it is there and the other end has moved to it. */
  #follow({ stream, hasPeerMoved, hasSaidBack }: Attempt): void {
    if (!stream || !hasPeerMoved || hasSaidBack) return;
    if (!this.#outgoing) this.#move(stream);
    stream.startReading((frame) => this.#listener.frame(frame));
  }

  /** The other end has said `back`, and will repeat its frames from number `after` on. */
  #conclude(attempt: Attempt, after: number): void {
    const retry = this.#retry;
    this.fallBack(this.#outgoing ? 'its other end left it' : 'its other end could not open it');
    this.#framesToSkip = ((attempt.stream?.read ?? 0) - after) >>> 0;
    this.#attempt = undefined;
    if (attempt.ticks * TICK_MS >= RETRY.lastedMs) retry.waitMs = RETRY.firstMs;
    retry.at = this.#parts.clock.now() + retry.waitMs;
    retry.waitMs = Math.min(
      attempt.hasPeerMoved ? RETRY.lastedMs : RETRY.maxMs,
      retry.waitMs * RETRY.factor,
    );
  }

  #letGo(attempt: Attempt): void {
    this.#parts.ticking.delete(this);
    this.#outgoing = undefined;
    attempt.abort?.();
    attempt.stream?.destroy();
  }

  #end(): void {
    this.#isClosed = true;
    if (this.#attempt) this.#letGo(this.#attempt);
    this.#attempt = undefined;
  }

  #say(control: Control): void {
    this.#base.send(writeControl(control));
  }
}
