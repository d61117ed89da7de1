/*
 * As much of the Protocol Buffers encoding as etcd's election needs: integers and byte strings. A
 * message is a series of fields, each of which starts with its number and its wire type.
 */

const WireType = { Varint: 0, Fixed64: 1, Bytes: 2, Fixed32: 5 } as const;

/** The values of a message, by field number. */
export type ProtoFields = Readonly<Record<number, bigint | string>>;

export function encodeMessage(fields: ProtoFields): Buffer {
  const parts = Object.entries(fields).flatMap(([number, value]) => {
    const tag = (type: number): Buffer => varint(BigInt(Number(number) * 8 + type));
    if (typeof value === 'bigint') return [tag(WireType.Varint), varint(value)];
    const bytes = Buffer.from(value);
    return [tag(WireType.Bytes), varint(BigInt(bytes.length)), bytes];
  });
  return Buffer.concat(parts);
}

/** Seven bits a byte, the lowest first. The top bit says that more follow. */
function varint(value: bigint): Buffer {
  const bytes: number[] = [];
  let rest = BigInt.asUintN(64, value);
  for (; rest > 0x7fn; rest >>= 7n) bytes.push(Number(rest & 0x7fn) | 0x80);
  return Buffer.from([...bytes, Number(rest)]);
}

/** A received message. A field that is absent reads as zero or as empty, as the encoding intends. */
export class ProtoMessage {
  readonly #integers = new Map<number, bigint>();
  readonly #strings = new Map<number, Buffer[]>();
  #unread: Buffer;

  constructor(bytes: Buffer) {
    this.#unread = bytes;
    while (this.#unread.length > 0) this.#readField();
  }

  integer(field: number): bigint {
    return this.#integers.get(field) ?? 0n;
  }

  text(field: number): string {
    return this.#strings.get(field)?.at(-1)?.toString() ?? '';
  }

  messages(field: number): ProtoMessage[] {
    return (this.#strings.get(field) ?? []).map((bytes) => new ProtoMessage(bytes));
  }

  #readField(): void {
    const tag = Number(this.#readVarint());
    const [field, type] = [tag >>> 3, tag & 7];
    if (type === WireType.Varint) this.#integers.set(field, BigInt.asIntN(64, this.#readVarint()));
    else if (type === WireType.Bytes) {
      if (!this.#strings.has(field)) this.#strings.set(field, []);
      this.#strings.get(field)!.push(this.#take(Number(this.#readVarint())));
    } else if (type === WireType.Fixed64) this.#take(8);
    else if (type === WireType.Fixed32) this.#take(4);
    else throw new Error('its answer is malformed');
  }

  #readVarint(): bigint {
    let value = 0n;
    for (let shift = 0n; shift < 70n; shift += 7n) {
      const byte = this.#take(1)[0]!;
      value |= BigInt(byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    throw new Error('its answer is malformed');
  }

  #take(length: number): Buffer {
    if (length > this.#unread.length) throw new Error('its answer is cut short');
    const taken = this.#unread.subarray(0, length);
    this.#unread = this.#unread.subarray(length);
    return taken;
  }
}
