import { Logger } from '@nestjs/common';
import type { Deserializer, Serializer } from '@nestjs/microservices';
import { withMethods } from '../../core/runtime/checks.js';
import { systemRuntime, type Runtime } from '../../core/runtime/runtime.js';
import type { NodeOptions } from '../../node/options.js';
import { checkNestVersion } from './nest-version.js';

/** Options of `KinoModule` and `ServerKino`. */
export interface KinoOptions extends NodeOptions {
  /** As on Nest's own transports: gets each outgoing packet of a pattern call. */
  serializer?: Serializer;
  /** As on Nest's own transports: gets each incoming packet of a pattern call. */
  deserializer?: Deserializer;
}

export interface ClientKinoOptions extends KinoOptions {
  /** Sends only to this service. */
  to?: string;
  /** Its events complete only when every listener has finished them. Default: `false`. */
  receipt?: boolean;
}

export const PACKET_OPTION_CHECKS = {
  serializer: withMethods<Serializer>('serialize'),
  deserializer: withMethods<Deserializer>('deserialize'),
};

export type PacketOptions = Pick<
  ClientKinoOptions,
  'serializer' | 'deserializer' | 'to' | 'receipt'
>;

/** What Nest's side keeps of the options. The secret is left behind. */
export function packetOptionsOf({
  serializer,
  deserializer,
  to,
  receipt,
}: ClientKinoOptions): PacketOptions {
  return { serializer, deserializer, to, receipt };
}

/** The transport id of `ServerKino`, for `@MessagePattern(pattern, KINO_TRANSPORT)`. */
export const KINO_TRANSPORT: unique symbol = Symbol.for('nestjs-kino');

/**
 * What a node or a rendezvous runs on in a Nest app. Each starts here, so this is where a Nest that is
 * too old is refused. A quiet runtime logs only what has gone wrong.
 */
export function nestRuntime({ isQuiet = false } = {}): Runtime {
  checkNestVersion();
  const logger = new Logger('Kino');
  return systemRuntime({
    log: (line) => isQuiet || logger.log(line),
    warn: (line) => logger.warn(line),
    error: (line) => logger.error(line),
  });
}
