import { systemClock, type Clock, type Timer } from '../runtime/clock.js';
import { Queue } from '../runtime/queue.js';
import { formatAddress, type Address } from './address.js';
import type { Accept, Connection, ConnectionListener, Host, HostSettings } from './network.js';
import { NO_KEY, SHARED_KEY, type Network } from './network.js';

export interface MemoryNetworkOptions {
  clock?: Clock;
  /** How long the next frame takes. A connection stays in order whatever this returns. */
  latencyMs?: () => number;
}

const FIRST_FREE_PORT = 49_152;

/**
 * A network without sockets, which carries the real protocol and can fail on request. It is one
 * machine: listeners differ by port alone.
 */
export class MemoryNetwork implements Network {
  readonly #clock: Clock;
  readonly #latencyMs: (() => number) | undefined;
  readonly #listeners = new Map<number, { settings: HostSettings; accept: Accept }>();
  readonly #ends = new Set<End>();
  readonly #cuts = new Set<string>();
  readonly #crashed = new Set<string>();
  #nextPort = FIRST_FREE_PORT;

  constructor({ clock = systemClock, latencyMs }: MemoryNetworkOptions = {}) {
    this.#clock = clock;
    this.#latencyMs = latencyMs;
  }

  async attach(settings: HostSettings): Promise<Host> {
    return {
      listen: async (address, accept) => this.#listen(settings, address, accept),
      dial: (address, listener, keys = [SHARED_KEY]) =>
        this.#dial(settings, address, listener, keys),
      resolve: async ({ port }) => [{ host: '127.0.0.1', port }],
      interfaceToward: async () => '127.0.0.1',
    };
  }

  /** Stops all frames between two ids. Their connections time out unless `heal` comes first. */
  cut(a: string, b: string): void {
    this.#cuts.add(pairOf(a, b));
    for (const end of this.#ends) if (end.pair === pairOf(a, b)) end.pause();
  }

  heal(a: string, b: string): void {
    this.#cuts.delete(pairOf(a, b));
    for (const end of this.#ends) if (end.pair === pairOf(a, b)) end.resume();
  }

  /** As `kill -9`: the connections of `id` close at their other ends, and it is heard no more. */
  crash(id: string): void {
    this.#crashed.add(id);
    for (const [port, { settings }] of this.#listeners) {
      if (settings.owner === id) this.#listeners.delete(port);
    }
    for (const end of this.#ends) if (end.settings.owner === id) end.close();
  }

  #listen(settings: HostSettings, { host, port }: Address, accept: Accept) {
    const address = { host, port: port || this.#nextPort++ };
    if (this.#listeners.has(address.port)) {
      const message = `Cannot listen on ${formatAddress(address)}: Address already in use.`;
      throw Object.assign(new Error(message), { code: 'EADDRINUSE' });
    }
    const entry = { settings, accept };
    if (!this.#crashed.has(settings.owner)) this.#listeners.set(address.port, entry);
    const close = async (): Promise<void> => {
      if (this.#listeners.get(address.port) === entry) this.#listeners.delete(address.port);
      for (const end of this.#ends) if (end.acceptedBy === entry) end.close();
    };
    return { address, close };
  }

  #dial(
    settings: HostSettings,
    { port }: Address,
    listener: ConnectionListener,
    keys: readonly string[],
  ): Connection {
    const target = this.#listeners.get(port);
    const key = target && keys.find((each) => listensWith(target.settings, each));
    const near = this.#createEnd(settings, target?.settings.owner ?? '');
    near.listener = listener;
    if (this.#crashed.has(settings.owner)) near.close();
    else if (keys.length === 0) near.arrive(NO_KEY);
    else if (!target) near.arrive('nothing accepts connections there');
    else if (!shareSecret(target.settings, settings)) {
      near.arrive('the two sides have different secrets');
    } else if (key === undefined) near.arrive('the other side lacks the key that was expected');
    else {
      const far = this.#createEnd(target.settings, settings.owner);
      Object.assign(far, { other: near, acceptedBy: target });
      near.other = far;
      if (key !== SHARED_KEY) [near.peerKey, far.peerKey] = [key, settings.credential?.key];
    }
    return near;
  }

  #createEnd(settings: HostSettings, otherOwner: string): End {
    const end: End = new End(settings, pairOf(settings.owner, otherOwner), {
      clock: this.#clock,
      latencyMs: this.#latencyMs,
      forget: () => this.#ends.delete(end),
    });
    this.#ends.add(end);
    if (this.#cuts.has(end.pair)) end.pause();
    return end;
  }
}

function shareSecret({ secrets: ours }: HostSettings, { secrets: theirs }: HostSettings): boolean {
  return ours.length + theirs.length === 0 || ours.some((secret) => theirs.includes(secret));
}

function listensWith({ credential, keepsSharedKey = false }: HostSettings, key: string): boolean {
  return key === SHARED_KEY ? !credential || keepsSharedKey : key === credential?.key;
}

function pairOf(a: string, b: string): string {
  return a < b ? `${a} ${b}` : `${b} ${a}`;
}

interface Medium {
  readonly clock: Clock;
  readonly latencyMs: (() => number) | undefined;
  forget(): void;
}

/** One end of a connection, with what is on its way there: frames, then the reason it closed. */
class End implements Connection {
  other: End | undefined;
  peerKey: string | undefined;
  listener: ConnectionListener | undefined;
  acceptedBy: { accept: Accept } | undefined;
  readonly #medium: Medium;
  readonly #incoming = new Queue<Buffer | string>();
  #timeout: Timer | undefined;
  #isClosed = false;

  constructor(
    readonly settings: HostSettings,
    readonly pair: string,
    medium: Medium,
  ) {
    this.#medium = medium;
  }

  send(frame: Buffer): void {
    if (!this.#isClosed) this.other?.arrive(frame);
  }

  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#timeout?.cancel();
    this.#medium.forget();
    this.other?.arrive('the connection closed');
  }

  arrive(item: Buffer | string): void {
    if (this.#isClosed) return;
    this.#incoming.push(item);
    this.#travel();
  }

  pause(): void {
    this.#timeout ??= this.#medium.clock.after(this.settings.timeoutMs, () =>
      this.#end('its other end stopped answering'),
    );
  }

  resume(): void {
    this.#timeout?.cancel();
    this.#timeout = undefined;
    for (let count = this.#incoming.length; count > 0; count--) this.#travel();
  }

  /** Schedules one delivery. It takes the oldest item, so a short latency cannot overtake a long one. */
  #travel(): void {
    const { clock, latencyMs } = this.#medium;
    if (latencyMs) clock.after(latencyMs(), this.#deliver);
    else clock.nextTurn(this.#deliver);
  }

  readonly #deliver = (): void => {
    if (this.#isClosed || this.#timeout) return;
    const item = this.#incoming.shift();
    if (typeof item === 'string') this.#end(item);
    else if (item) (this.listener ??= this.acceptedBy!.accept(this)).frame(item);
  };

  #end(reason: string): void {
    this.close();
    this.listener?.closed(reason);
  }
}
