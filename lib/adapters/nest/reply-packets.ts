import type { Deserializer, WritePacket } from '@nestjs/microservices';
import type { CallObserver, Call } from '../../core/calls/call.js';
import type { Reply } from '../../core/message/envelope.js';
import type { KinoError } from '../../core/message/kino-error.js';
import { currentContext } from '../../core/runtime/async-context.js';

/** `onTaken` returns a stream's credit. It is absent for the last packet. */
export type PacketListener = (packet: WritePacket, onTaken?: () => void) => void;

/**
 * Turns a call's replies into the packets that Nest's own transports would have delivered. They are
 * delivered in the async context of the subscriber, so that operators such as `retry` keep it.
 */
export class ReplyPackets implements CallObserver {
  readonly #listener: PacketListener;
  readonly #deserializer: Deserializer | undefined;
  readonly #id: string | undefined;
  readonly #context = currentContext();
  /** A deserializer may be asynchronous, and packets must keep their order all the same. */
  #previous: Promise<void> | undefined;

  constructor(
    listener: PacketListener,
    deserializer: Deserializer | undefined,
    id: string | undefined,
  ) {
    this.#id = id;
    this.#listener = listener;
    this.#deserializer = deserializer;
  }

  value(value: unknown, reply: Reply, call: Call): void {
    this.#context.runInAsyncScope(this.#value, this, value, reply, call);
  }

  failed(error: KinoError): void {
    this.#context.runInAsyncScope(this.#failed, this, error);
  }

  #value(value: unknown, reply: Reply, call: Call): void {
    const { isLast, payload } = reply;
    const packet = payload.isPacket
      ? (value as WritePacket)
      : { response: value, isDisposed: isLast };
    const onTaken = isLast ? undefined : () => call.took(reply);
    if (this.#deserializer)
      this.#deserialize(payload.isPacket ? packet : { id: this.#id, ...packet }, isLast, onTaken);
    else this.#listener(payload.isPacket ? { ...packet, isDisposed: isLast } : packet, onTaken);
  }

  /** A handler's failure reaches the caller as its filter left it, and any other as a `KinoError`. */
  #failed(error: KinoError): void {
    const isHandlers = error.code === 'HANDLER_FAILED' && error.details !== undefined;
    const packet = { err: isHandlers ? error.details : error, isDisposed: true };
    if (isHandlers && this.#deserializer)
      this.#deserialize({ id: this.#id, ...packet }, true, undefined);
    else if (this.#previous) void this.#previous.then(() => this.#listener(packet));
    else this.#listener(packet);
  }

  #deserialize(raw: unknown, isLast: boolean, onTaken: (() => void) | undefined): void {
    this.#previous = Promise.resolve(this.#previous).then(async () => {
      try {
        const { err, response, isDisposed } = await this.#deserializer!.deserialize(raw);
        this.#listener({ err, response, isDisposed: isDisposed || isLast }, onTaken);
      } catch (err) {
        this.#listener({ err, isDisposed: true });
      }
    });
  }
}
