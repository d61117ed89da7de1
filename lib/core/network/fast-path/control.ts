/** The frames by which two ends agree on a direct socket. They travel on the ZeroMQ connection. */

/** No frame of a link or of the rendezvous starts with this byte. */
const MARK = 2;
const TYPES = ['ask', 'offer', 'moved', 'back'] as const;

export const TICKET_BYTES = 16;
export const KEY_BYTES = 32;

/** Where to connect for one connection's direct socket, and how to prove that it is that one's. */
export interface Invitation {
  readonly port: number;
  /** Names the connection. It is sent to the port, and works once. */
  readonly ticket: Buffer;
  /** The pre-shared key for TLS. It is never sent to the port. */
  readonly key: Buffer;
}

export type Control =
  /** The dialler would like an invitation. */
  | { readonly type: 'ask' }
  | { readonly type: 'offer'; readonly invitation: Invitation }
  /** The sender's later frames are on the direct socket. */
  | { readonly type: 'moved' }
  /** They are on ZeroMQ again, starting over after this many of those on the direct socket. */
  | { readonly type: 'back'; readonly after: number };

export function isControl(frame: Buffer): boolean {
  return frame[0] === MARK;
}

export function writeControl(control: Control): Buffer {
  const head = Buffer.of(MARK, TYPES.indexOf(control.type) + 1);
  const number = Buffer.alloc(4);
  if (control.type === 'offer') {
    const { port, ticket, key } = control.invitation;
    number.writeUInt32LE(port);
    return Buffer.concat([head, number, ticket, key]);
  }
  if (control.type !== 'back') return head;
  number.writeUInt32LE(control.after);
  return Buffer.concat([head, number]);
}

/** Returns `undefined` for a frame that is malformed. */
export function readControl(frame: Buffer): Control | undefined {
  const type = TYPES[frame[1]! - 1];
  if (type === 'ask' || type === 'moved') return frame.length === 2 ? { type } : undefined;
  if (type === 'back')
    return frame.length === 6 ? { type, after: frame.readUInt32LE(2) } : undefined;
  if (type !== 'offer' || frame.length !== 6 + TICKET_BYTES + KEY_BYTES) return undefined;
  const port = frame.readUInt32LE(2);
  const ticket = frame.subarray(6, -KEY_BYTES);
  const key = frame.subarray(-KEY_BYTES);
  return port > 0 && port < 65_536 ? { type, invitation: { port, ticket, key } } : undefined;
}
