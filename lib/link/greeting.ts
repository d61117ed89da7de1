import { is, parseChecked, ProtocolError } from './bytes.js';

/** The wire protocol versions that this release speaks. */
const VERSIONS = [1];

const MAGIC = 'KINO';
const MAX_GREETING_BYTES = 16 * 1024;

/** What a connection is for. Nodes and rendezvous servers each turn the other's callers away. */
export type Purpose = 'node' | 'rendezvous';

/** The other end said why it will not talk. */
export class Refusal extends Error {}

interface Greeting {
  versions: number[];
  purpose: string;
  refusal?: string;
}

const isGreeting = is.shaped<Greeting>({
  versions: is.listOf(is.count),
  purpose: is.text,
  refusal: (value) => value === undefined || is.text(value),
});

/** The first frame in each direction. Its form is the same in every version of the protocol. */
export function greeting(purpose: Purpose, fields: object): Buffer {
  return Buffer.from(MAGIC + JSON.stringify({ versions: VERSIONS, purpose, ...fields }));
}

export function readGreeting<T>(
  frame: Buffer,
  purpose: Purpose,
  test: (value: unknown) => value is T,
): T {
  if (frame.length > MAX_GREETING_BYTES || frame.toString('latin1', 0, MAGIC.length) !== MAGIC) {
    throw new ProtocolError('the other side is not nestjs-kino');
  }
  const fields = parseChecked(frame.toString('utf8', MAGIC.length), 'the greeting', isGreeting);
  if (fields.refusal !== undefined) throw new Refusal(fields.refusal);
  if (fields.purpose !== purpose) {
    throw new ProtocolError(`that address belongs to a ${purpose}, not to a ${fields.purpose}`);
  }
  if (!fields.versions.some((version) => VERSIONS.includes(version))) {
    throw new ProtocolError(
      `no protocol version is common to [${fields.versions.join()}] and [${VERSIONS.join()}]`,
    );
  }
  if (test(fields)) return fields;
  throw new ProtocolError('the greeting is malformed');
}
