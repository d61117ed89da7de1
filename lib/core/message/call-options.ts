import { flag, label, options, refuse, satisfying } from '../runtime/checks.js';
import { KinoError } from './kino-error.js';
import { MAX_METADATA_LENGTH } from './limits.js';

/** The call options that the core reads. Features add their own, and `CallOptions` has them all. */
export interface SendOptions {
  /**
   * Deadline for the first response; `Infinity` for none. Default: the node's `timeoutMs` for a
   * request, and none for a one-way message.
   */
  timeoutMs?: number;
  /** Cancels the call. A flow that has passed its first step runs on. */
  signal?: AbortSignal;
  /** Only this service. */
  to?: string;
  /** Only the node with this id, as `nodes()` and `ctx.sender` give it. */
  node?: string;
  /**
   * The same key goes to the same replica while the set of replicas stands, and runs there one
   * message at a time.
   */
  key?: string | number;
  /** Only handlers declared with this partition. */
  partition?: string;
  /** String pairs that follow the flow, read with `ctx.getMetadata()`. */
  metadata?: Metadata;
  /**
   * The `KinoContext` of the handler that makes this call. The call takes over its metadata, under
   * the call's own, and its `correlationId`. It then takes nothing from any async context.
   */
  parent?: Parent;
  /**
   * For `emit`, `broadcast` and `sendOneWay`: completes only when every handler has finished the
   * message. Fails if one failed, if one is away past `restartGraceMs`, or if there is none.
   */
  receipt?: boolean;
}

/** The options of a message that no caller waits for: a flow's next step, or a scheduled one. */
export type DeliveryOptions = Omit<SendOptions, 'parent' | 'receipt'>;

/** What a nested call reads of a handler's `KinoContext`. */
export interface Parent {
  readonly correlationId: string;
  getMetadata(): Metadata | undefined;
  /** @internal */
  readonly trace?: string | undefined;
}

export type Metadata = Record<string, string>;

export function checkMetadata(value: unknown, name: string): Metadata {
  if (Object.prototype.toString.call(value) !== '[object Object]') {
    refuse(name, 'an object of strings', value);
  }
  for (const key of Object.keys(value as object)) {
    const text = (value as Record<string, unknown>)[key];
    // An absent header, copied as it is, leaves its key out.
    if (typeof text !== 'string' && text !== undefined) {
      throw new TypeError(`"${name}.${key}" must be a string, not of type ${typeof text}.`);
    }
  }
  return value as Metadata;
}

export const DELIVERY_OPTION_CHECKS = {
  timeoutMs: satisfying<number>(
    'a number of milliseconds above 0',
    (value) => typeof value === 'number' && value > 0,
  ),
  signal: satisfying<AbortSignal>(
    'an AbortSignal',
    (value) => typeof (value as AbortSignal | null)?.throwIfAborted === 'function',
  ),
  to: label,
  node: satisfying<string>('a node id', (value) => typeof value === 'string' && value !== ''),
  key: satisfying<string | number>(
    'a number, or a string of at most 256 characters',
    (value) => Number.isFinite(value) || (typeof value === 'string' && value.length <= 256),
  ),
  partition: label,
  metadata: checkMetadata,
};

export const checkParent = satisfying<Parent>(
  "a handler's KinoContext, as @Ctx() gives it",
  (value) => typeof Object(value).getMetadata === 'function' && 'correlationId' in Object(value),
);

export const SEND_OPTION_CHECKS = { ...DELIVERY_OPTION_CHECKS, parent: checkParent, receipt: flag };
const checkDelivery = options(DELIVERY_OPTION_CHECKS);

export const NO_OPTIONS: SendOptions = Object.freeze({});

export function checkDeliveryOptions(given: DeliveryOptions | undefined): DeliveryOptions {
  return given === undefined ? NO_OPTIONS : checkDelivery(given, 'call options');
}

/** Metadata travels as JSON text, which a flow passes on without reading it. */
export function encodeMetadata(added: Metadata, inherited: string | undefined): string {
  const text = JSON.stringify(inherited ? { ...JSON.parse(inherited), ...added } : { ...added });
  if (text.length <= MAX_METADATA_LENGTH) return text;
  throw new KinoError(
    'TOO_LARGE',
    `Metadata of ${text.length} characters is over the limit of ${MAX_METADATA_LENGTH}.`,
  );
}
