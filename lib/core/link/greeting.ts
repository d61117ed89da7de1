import { count, listOf, optional, shaped, text, type Check } from '../runtime/checks.js';
import { parseChecked, ProtocolError } from './bytes.js';

/** The wire protocol versions that this release speaks. */
const VERSIONS = [1];

const MAGIC = 'KINO';
const MAX_GREETING_BYTES = 16 * 1024;

/** What a connection is for. Nodes and rendezvous servers each turn the other's callers away. */
export type Purpose = 'node' | 'rendezvous';

/** The other end said why it will not talk. */
export class Refusal extends Error {
  /** `serial` is that of the policy which has shut the caller out, if that is the reason. */
  constructor(
    message: string,
    readonly serial?: number,
  ) {
    super(message);
  }
}

interface Greeting {
  versions: number[];
  purpose: string;
  refusal?: string;
  serial?: number;
}

const checkGreeting = shaped<Greeting>({
  versions: listOf(count),
  purpose: text,
  refusal: optional(text),
  serial: optional(count),
});

/** The first frame in each direction. Its form is the same in every version of the protocol. */
export function greeting(purpose: Purpose, fields: object): Buffer {
  return Buffer.from(MAGIC + JSON.stringify({ versions: VERSIONS, purpose, ...fields }));
}

export function readGreeting<T>(frame: Buffer, purpose: Purpose, check: Check<T>): T {
  if (frame.length > MAX_GREETING_BYTES || frame.toString('latin1', 0, MAGIC.length) !== MAGIC) {
    throw new ProtocolError('the other side is not nestjs-kino');
  }
  const json = frame.toString('utf8', MAGIC.length);
  const fields = parseChecked(json, 'the greeting', checkGreeting);
  if (fields.refusal !== undefined) throw new Refusal(fields.refusal, fields.serial);
  if (fields.purpose !== purpose) {
    throw new ProtocolError(`that address belongs to a ${purpose}, not to a ${fields.purpose}`);
  }
  if (!fields.versions.some((version) => VERSIONS.includes(version))) {
    throw new ProtocolError(
      `no protocol version is common to [${fields.versions.join()}] and [${VERSIONS.join()}]`,
    );
  }
  return parseChecked(json, 'the greeting', check);
}
