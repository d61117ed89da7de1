import type { Log } from '../runtime/log.js';
import type { Address, PortRange } from './address.js';
import type { Credential } from './credential.js';

/** The reason that a dial is closed with when no process listens at its address. */
export const REFUSED = 'nothing accepts connections there';

/** Stands for the key that every holder of the secret has, which proves nothing more than that. */
export const SHARED_KEY = '';

/** The reason that a dial is closed with when it has no key to expect. */
export const NO_KEY = 'the access file lists no key for it';

export interface ConnectionListener {
  /** The frame may be written over once this has returned. */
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
  /** The public key that the other end has proved to hold, if any. It is known from its first frame on. */
  readonly peerKey?: string | undefined;
  /** Absent where there is only one way. */
  readonly path?: Path;
  /** What this end can do beyond carrying frames. Its user lists these in the greeting. */
  readonly features?: readonly string[];
  /** Takes the features that the other end's greeting lists. */
  agree?(peerFeatures: readonly string[]): void;
  /** Never blocks and never throws. The frame must stay unchanged until the other end has read it, and not start with 0 or 2. */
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
  /**
   * Frames sent before the connection stands wait for it. A failure arrives as `closed`. The other end gets
   * no frame unless it holds one of `keys`, which are tried in turn. Default: the shared key.
   */
  dial(address: Address, listener: ConnectionListener, keys?: readonly string[]): Connection;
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
  /** With it, this end listens with its own key in place of the shared one, and proves that when it dials. */
  readonly credential?: Credential | undefined;
  /** Whether it listens with the shared key all the same, for callers that do not know its own. */
  readonly keepsSharedKey?: boolean;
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
