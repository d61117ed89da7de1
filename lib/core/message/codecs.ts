import { Batch } from './batch.js';
import { fromJson, toJson } from './json-codec.js';
import { jsonValue } from './json-values.js';
import type { MessageClass } from './message-class.js';
import type { Replacer } from './msgpack-format.js';
import { fromMsgpack, packedReader } from './msgpack-reader.js';
import { MsgpackWriter, pack, toMsgpack, type Dialect } from './msgpack-writer.js';
import {
  badMessage,
  bytesOf,
  isPacked,
  maxPackedBytes,
  NOTHING,
  Payload,
  payloadOf,
  surelyFits,
  tooLarge,
} from './payload.js';
import { plainCopy } from './plain-copy.js';
import { isTypedRoute } from './route.js';
import { RouteHistories } from './route-history.js';
import { ShapeTree } from './shapes.js';

/** A payload format of your own. Every node that gets its messages needs it as its `codec`. */
export interface Codec {
  /** Travels with each message. `json` and `msgpack` are taken. */
  readonly name: string;
  encode(value: unknown): Uint8Array;
  decode(bytes: Buffer): unknown;
}

export interface Encoding {
  readonly route: string;
  readonly codec: string;
  readonly maxBytes: number;
  readonly isPacket?: boolean | undefined;
  /** Whether JSON or MessagePack is to be packed. What is stored or signed must not be. */
  readonly packs?: boolean;
}

/** Turns instances of the app's classes into plain data, and plain data into an instance. */
export interface ClassMapper {
  readonly flatten: Replacer;
  revive(type: MessageClass, data: unknown): unknown;
}

const AS_JSON: Dialect = { replace: jsonValue, isJson: true };

export function canPack(codec: string): boolean {
  return codec === 'json' || codec === 'msgpack';
}

/** The codecs of one node. Every failure is a `BAD_MESSAGE` or `TOO_LARGE` that names the route. */
export class Codecs {
  readonly #preferred: string | undefined;
  readonly #custom: Codec | undefined;
  readonly #asMsgpack: Dialect;
  /** The copies of one message share its plain form, as they do its packed one. */
  readonly #unpacked = new WeakMap<Payload, Payload>();
  readonly #shapes = new ShapeTree();
  readonly #histories = new RouteHistories();

  constructor(
    codec: 'json' | 'msgpack' | Codec | undefined,
    private readonly classes: ClassMapper,
  ) {
    this.#custom = typeof codec === 'object' ? codec : undefined;
    this.#preferred = typeof codec === 'object' ? codec.name : codec;
    this.#asMsgpack = { replace: classes.flatten, isJson: false };
  }

  /** The codec for a message that this node sends. */
  forRoute(route: string): string {
    return this.#preferred ?? (isTypedRoute(route) ? 'msgpack' : 'json');
  }

  /** The caller's codec, unless its flow has reached a node that lacks it. */
  forReply(callers: string): string {
    return callers === 'json' || callers === this.#custom?.name ? callers : 'msgpack';
  }

  encode(value: unknown, encoding: Encoding): Payload {
    const { route, codec, maxBytes } = encoding;
    if (value === undefined) return NOTHING;
    let payload: Payload;
    try {
      const given = this.#prepare(value, route, codec);
      const packs = encoding.packs && canPack(codec);
      payload = packs ? this.#pack(given, encoding) : this.#plain(given, codec, encoding.isPacket);
    } catch (cause) {
      throw badMessage('encode', route, cause);
    }
    return surelyFits(payload, maxBytes) ? payload : this.unpack(payload, route, maxBytes);
  }

  /** The payload as JSON or MessagePack proper. Throws if that is over `maxBytes`. */
  unpack(payload: Payload, route: string, maxBytes: number): Payload {
    let plain = isPacked(payload) ? this.#unpacked.get(payload) : payload;
    if (!plain) {
      const { codec, isPacket } = payload;
      try {
        plain = this.#plain(this.#decode(payload), codec, isPacket);
      } catch (cause) {
        throw badMessage('encode', route, cause);
      }
      this.#unpacked.set(payload, plain);
    }
    if (plain.size > maxBytes) throw tooLarge(route, plain.size, maxBytes);
    return plain;
  }

  /** Decodes a fresh copy, as an instance of `type` if one is given. */
  decode(payload: Payload, route: string, type?: MessageClass): unknown {
    try {
      const value = this.#decode(payload);
      return type ? this.classes.revive(type, value) : value;
    } catch (cause) {
      throw badMessage('decode', route, cause);
    }
  }

  /** The codec must be one that `canPack`. */
  startBatch(route: string, codec: string): Batch {
    const writer = new MsgpackWriter(this.#dialectOf(codec), this.#shapes);
    return new Batch(writer, codec, route, (value) => this.#prepare(value, route, codec));
  }

  /** As `decode`, for each value of a batch. */
  decodeBatch(payload: Payload, route: string, type?: MessageClass): unknown[] {
    try {
      if (!isPacked(payload)) throw new TypeError('its batch is not packed');
      const values = packedReader(payload.body, payload.size, payload.codec === 'json').readAll();
      return type ? values.map((value) => this.classes.revive(type, value)) : values;
    } catch (cause) {
      throw badMessage('decode', route, cause);
    }
  }

  /** Only MessagePack flattens a typed message as it writes. */
  #prepare(value: unknown, route: string, codec: string): unknown {
    return codec !== 'msgpack' && isTypedRoute(route)
      ? plainCopy(value, this.classes.flatten)
      : value;
  }

  #dialectOf(codec: string): Dialect {
    return codec === 'json' ? AS_JSON : this.#asMsgpack;
  }

  /** Packs the value, unless that has not paid on its route. */
  #pack(value: unknown, { route, codec, maxBytes, isPacket = false }: Encoding): Payload {
    const history = this.#histories.of(route);
    if (!history.favoursPacking(codec === 'json')) {
      const payload = this.#plain(value, codec, isPacket);
      history.note(payload.size, maxPackedBytes(codec, maxBytes));
      return payload;
    }
    const packing = pack(value, this.#dialectOf(codec), this.#shapes);
    if (!packing) return NOTHING;
    history.note(packing.size, maxPackedBytes(codec, maxBytes), packing.looseKeys);
    return new Payload({ codec, body: packing.body, size: packing.size, isPacket });
  }

  #plain(value: unknown, codec: string, isPacket = false): Payload {
    if (codec === 'json') {
      const body = toJson(value);
      if (body === undefined) return NOTHING;
      return new Payload({ codec, body, size: Buffer.byteLength(body), isPacket });
    }
    const bytes =
      codec === 'msgpack'
        ? toMsgpack(value, this.classes.flatten)
        : Buffer.from(this.#custom!.encode(value));
    return bytes ? payloadOf(codec, bytes, isPacket) : NOTHING;
  }

  #decode(payload: Payload): unknown {
    const { codec, body, size } = payload;
    if (isPacked(payload)) return packedReader(payload.body, size, codec === 'json').read();
    if (codec === 'json') return fromJson(body as string);
    if (codec === 'msgpack') return fromMsgpack(bytesOf(payload));
    if (codec === NOTHING.codec) return undefined;
    if (codec !== this.#custom?.name) throw new Error(`this node has no codec "${codec}"`);
    try {
      return this.#custom.decode(Buffer.from(bytesOf(payload)));
    } catch (cause) {
      // Its message may quote the payload, which must stay out of logs.
      throw new Error(`the codec "${codec}" threw`, { cause });
    }
  }
}
