import type { Log } from '../runtime/log.js';
import type { Address, PortRange } from './address.js';

/** The reason that a dial is closed with when no process listens at its address. */
export const REFUSED = 'nothing accepts connections there';

export interface ConnectionListener {
  frame(frame: Buffer): void;
  /** The last call, made once, after every frame that arrived. Not made after a local `close`. */
  closed(reason: string): void;
}

/** Which way a connection's frames go. */
export interface Path {
  readonly name: 'zeromq' | 'direct';
  /** Why a direct socket cannot be opened, or why the latest one was given up. */
  readonly problem?: string | undefined;
}

/** An ordered stream of frames between two ends. It never reconnects. */
export interface Connection {
  /** Absent where there is only one way. */
  readonly path?: Path;
  /** What this end can do beyond carrying frames. Its user lists these in the greeting. */
  readonly features?: readonly string[];
  /** Takes the features that the other end's greeting lists. */
  agree?(peerFeatures: readonly string[]): void;
  /** Never blocks and never throws. The frame must stay unchanged, and not start with 0 or 2. */
  send(frame: Buffer): void;
  /** Frames already sent are delivered if the other end is there. */
  close(): void;
}

export type Accept = (connection: Connection) => ConnectionListener;

export interface Listener {
  /** With the port that was bound. */
  readonly address: Address;
  /** Also closes the connections that it accepted. */
  close(): Promise<void>;
}

export interface Dialler {
  /** Frames sent before the connection stands wait for it. A failure arrives as `closed`. */
  dial(address: Address, listener: ConnectionListener): Connection;
}

/** One node's, or one rendezvous server's, access to a network. */
export interface Host extends Dialler {
  listen(address: Address, accept: Accept): Promise<Listener>;
  /** The IP addresses that `address` stands for at this moment: at least one. */
  resolve(address: Address): Promise<Address[]>;
  /** The IP address of the interface that reaches `remote`, itself an IP address. */
  interfaceToward(remote: Address): Promise<string>;
  /** The event loop will not turn again, so frames must leave by a way that needs none. */
  prepareForExit?(): void;
}

export interface HostSettings {
  /** The id of the node or server. */
  readonly owner: string;
  /** None; one; or the current and the previous. A connection needs one that both ends hold. */
  readonly secrets: readonly string[];
  /** When a connection whose other end stopped answering counts as closed. */
  readonly timeoutMs: number;
  readonly log: Log;
  /** The ports for direct sockets. Without them, all frames stay on ZeroMQ. */
  readonly fastPath?: PortRange | undefined;
  /**
   * Whether listeners log each kind of failed handshake, such as one with a wrong secret. On ZeroMQ,
   * a few hundred port probes stop such a listener for as long as the event loop is blocked. So only
   * the rendezvous asks for it, which is also where a node with a wrong secret gets no further.
   */
  readonly reportsHandshakes?: boolean;
}

/** What links run on: ZeroMQ, or a stand-in for tests. */
export interface Network {
  attach(settings: HostSettings): Promise<Host>;
}
