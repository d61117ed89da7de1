/** Two switching connections on a pretended network, in which dice choose what happens next. */
import type { ByteStream } from '../../../../../lib/core/network/fast-path/frame-stream.js';
import {
  SwitchingConnection,
  TICK_MS,
} from '../../../../../lib/core/network/fast-path/switching-connection.js';
import type {
  Opening,
  SocketSource,
} from '../../../../../lib/core/network/fast-path/switching-connection.js';
import type { Dice } from '../../../../simulation/dice.js';
import { VirtualTime } from '../../../../simulation/virtual-time.js';

type Step = () => void;

const INVITATION = { port: 1, ticket: Buffer.alloc(16), key: Buffer.alloc(32) };

/** One end of a direct socket. What is written arrives in chunks of any size. */
class FakeSocket implements ByteStream {
  peer!: FakeSocket;
  /** Nothing more arrives here, not even the news that the other end has closed. */
  isDeaf = false;
  isDestroyed = false;
  #incoming = Buffer.alloc(0);
  #onData: ((chunk: Buffer) => void) | undefined;
  #onClose: Step | undefined;

  write(bytes: Buffer) {
    if (!this.isDestroyed) this.peer.#incoming = Buffer.concat([this.peer.#incoming, bytes]);
  }

  cork() {}

  uncork() {}

  destroy() {
    this.isDestroyed = true;
  }

  on(event: 'data' | 'close', listener: (chunk: Buffer) => void) {
    if (event === 'data') this.#onData = listener;
    else this.#onClose = listener as Step;
  }

  steps(dice: Dice): Step[] {
    const [onData, onClose] = [this.#onData, this.#onClose];
    if (this.isDestroyed) return onClose ? [() => ((this.#onClose = undefined), onClose())] : [];
    if (this.isDeaf) return [];
    // A reset can overtake the bytes that were sent before it.
    const steps = this.peer.isDestroyed ? [() => this.destroy()] : [];
    if (!onData || this.#incoming.length === 0) return steps;
    const read = () => {
      const chunk = this.#incoming.subarray(0, dice.between(1, dice.pick([9, 200, 20_000])));
      this.#incoming = this.#incoming.subarray(chunk.length);
      onData(chunk);
    };
    return [...steps, read];
  }
}

export class End {
  peer!: End;
  readonly connection: SwitchingConnection;
  readonly ticking = new Set<SwitchingConnection>();
  readonly sent: Buffer[] = [];
  readonly received: Buffer[] = [];
  /** For each time that its listener was told of the end, how many frames it had by then. */
  readonly endings: number[] = [];
  /** What ZeroMQ has yet to hand to this end. `null` is the end of the connection. */
  incoming: (Buffer | null)[] = [];
  isBaseOpen = true;

  constructor(clock: VirtualTime, sockets: SocketSource) {
    this.connection = new SwitchingConnection({ clock, sockets, ticking: this.ticking });
    this.connection.base = {
      send: (frame) => void (this.isBaseOpen && this.peer.incoming.push(frame)),
      close: () => void ((this.isBaseOpen = false), this.peer.incoming.push(null)),
    };
    this.connection.listener = {
      frame: (frame) => void this.received.push(Buffer.from(frame)),
      closed: () => void this.endings.push(this.received.length),
    };
    this.connection.agree(['fastPath']);
  }

  send(bytes: number) {
    const frame = Buffer.alloc(bytes, this.sent.length);
    frame[0] = 1;
    frame.writeUInt32LE(this.sent.length, 1);
    this.sent.push(frame);
    this.connection.send(frame);
  }

  steps(): Step[] {
    if (!this.isBaseOpen || this.incoming.length === 0) return [];
    const read = () => {
      const frame = this.incoming.shift();
      if (frame) return this.connection.frame(frame);
      this.isBaseOpen = false;
      this.connection.closed('the connection closed');
    };
    return [read];
  }
}

export class Model {
  readonly clock = new VirtualTime();
  readonly ends: [dialler: End, inviter: End];
  /** The ends of each direct socket so far, the dialler's first. */
  readonly sockets: [FakeSocket, FakeSocket][] = [];
  /** When each invitation was asked for. */
  readonly askedAt: number[] = [];
  port: 'open' | 'refusing' | 'silent' = 'open';
  readonly #dice: Dice;
  readonly #pending = new Set<Step>();
  #invited: Opening | undefined;

  constructor(dice: Dice) {
    this.#dice = dice;
    const dialler = new End(this.clock, { connect: (_, opening) => this.#connect(opening) });
    const inviter = new End(this.clock, {
      invite: (send, opening) => {
        this.askedAt.push(this.clock.now());
        this.#invited = opening;
        this.#pending.add(() => this.#invited === opening && send(INVITATION));
        return () => {
          this.#invited = undefined;
          // The port also hangs up on a socket that it has not admitted yet.
          this.sockets.at(-1)?.[1].destroy();
        };
      },
    });
    [dialler.peer, inviter.peer] = [inviter, dialler];
    this.ends = [dialler, inviter];
  }

  get paths() {
    return this.ends.map(({ connection }) => connection.path.name);
  }

  /** Does one of the things that the network could do now. Returns whether there was any. */
  step(): boolean {
    const steps = [
      ...this.#pending,
      ...this.ends.flatMap((end) => end.steps()),
      ...this.sockets.flat().flatMap((socket) => socket.steps(this.#dice)),
    ];
    if (steps.length === 0) return false;
    const step = this.#dice.pick(steps);
    this.#pending.delete(step);
    step();
    return true;
  }

  tick(ends: readonly End[] = this.ends) {
    this.clock.runSync(TICK_MS);
    for (const { ticking } of ends) for (const connection of ticking) connection.tick();
  }

  /** Lets time pass, on a network that is much quicker than a tick. */
  run(ticks: number) {
    for (let count = 0; count <= ticks; count++) {
      if (count > 0) this.tick();
      while (this.step());
    }
  }

  #connect(opening: Opening) {
    const [near, far] = [new FakeSocket(), new FakeSocket()];
    [near.peer, far.peer] = [far, near];
    const invited = this.#invited;
    if (this.port === 'refusing') this.#pending.add(() => opening.failed('refused'));
    if (this.port !== 'open') return () => {};
    this.sockets.push([near, far]);
    this.#pending.add(() => {
      if (near.isDestroyed) opening.failed('reset');
      else if (!near.isDeaf) opening.opened(near);
    });
    this.#pending.add(() => {
      if (!invited || this.#invited !== invited) far.destroy();
      else if (!far.isDeaf && !far.isDestroyed) invited.opened(far);
    });
    return () => near.destroy();
  }
}
