import { getHeapStatistics } from 'node:v8';
import type { ContextHooks } from '../core/message/context.js';
import type { Codec } from '../core/message/codecs.js';
import { checkThreshold, DEFAULT_THRESHOLD, type Threshold } from '../core/message/threshold.js';
import type { Telemetry } from '../core/monitoring/telemetry.js';
import { addressList, advertisedAddress, bindRange } from '../core/network/address.js';
import { portRange, type PortRange } from '../core/network/address.js';
import type { Network } from '../core/network/network.js';
import { RENDEZVOUS } from '../core/network/credential.js';
import {
  requireSecretForCredential,
  SECURITY_CHECKS,
  type SecurityOptions,
} from '../core/network/security.js';
import { label, milliseconds, oneOf, options, refuse } from '../core/runtime/checks.js';
import { satisfying, wholeNumber, withMethods, type Check } from '../core/runtime/checks.js';

/** The options of one node: an app's place in the network. */
export interface NodeOptions extends SecurityOptions {
  /**
   * One or more `host:port`, in an array or separated by commas. Without this key the app is a
   * network of one, and opens no socket. With the key but no value, it refuses to start.
   */
  rendezvous?: string | readonly string[] | undefined;
  /** Nodes with the same name are replicas. Required of a networked node that has handlers. Default: that of `credential`. */
  service?: string;
  /**
   * `host:port` or a port. With a range, as in `0.0.0.0:7500-7510` or `7500-7510`, the node takes the
   * lowest free port. Default: a free port, on the interface that reaches the rendezvous.
   */
  listen?: string | number;
  /** The `host:port` or host that peers dial, where that is not what the node listens on. */
  advertise?: string;
  /**
   * Whether links with real traffic move to a socket that Node reads directly, or the port or range,
   * such as `7600-7610`, on which this node accepts those sockets. Default: `true`, on a free port.
   */
  fastPath?: boolean | number | string;
  /** Default: JSON for patterns, MessagePack for typed messages. */
  codec?: 'json' | 'msgpack' | Codec;
  /** Deadline for a request's first response. Default: 30 000. */
  timeoutMs?: number;
  /** How long a message waits for a handler, or for the rendezvous, to appear. Default: 5 000. */
  routeTimeoutMs?: number;
  /** Unfinished input allowed per channel. Default: 1024 messages or 4 MiB. */
  threshold?: Threshold;
  /** A larger message fails that one call, before it is sent. Default: 16 MiB. */
  maxMessageBytes?: number;
  /** Past this much unfinished input, every channel shrinks to one message. Default: 256 MiB, or an eighth of the heap. */
  maxInboxBytes?: number;
  /** Everything that this node holds for others. Default: 128 MiB, or an eighth of the heap. */
  maxOutboxBytes?: number;
  /** The most steps that a flow may have. Default: 1 000. */
  maxHops?: number;
  /** The most streams that this node produces at a time. Default: 10 000. */
  maxStreams?: number;
  /** How long shutdown waits for accepted work. Default: 10 000. */
  gracePeriodMs?: number;
  /**
   * How long this node keeps events, and later steps of flows, for a service whose last replica has
   * gone. Default: 30 000.
   */
  restartGraceMs?: number;
  /** When a peer whose process or host stopped answering counts as lost. Default: 10 000. */
  peerTimeoutMs?: number;
  /** Traces and metrics: `openTelemetry()` from `nestjs-kino/opentelemetry`. Default: none. */
  telemetry?: Telemetry;
  /** Joins the metadata of messages to the app's own store, such as that of nestjs-cls. */
  context?: ContextHooks;
  /** What to run on in place of ZeroMQ, such as a `MemoryNetwork` in tests. */
  network?: Network;
}

const MiB = 1024 * 1024;

/** Both limits can be overrun for a while, and the app needs most of its heap for itself. */
const HEAP_SHARE_BYTES = Math.floor(getHeapStatistics().heap_size_limit / 8);

const ANY_PORT: PortRange = { first: 0, last: 0 };

const DEFAULTS = {
  fastPath: ANY_PORT as PortRange | false,
  timeoutMs: 30_000,
  routeTimeoutMs: 5_000,
  maxMessageBytes: 16 * MiB,
  maxInboxBytes: Math.min(256 * MiB, HEAP_SHARE_BYTES),
  maxOutboxBytes: Math.min(128 * MiB, HEAP_SHARE_BYTES),
  maxHops: 1_000,
  maxStreams: 10_000,
  gracePeriodMs: 10_000,
  restartGraceMs: 30_000,
  peerTimeoutMs: 10_000,
};

const codec: Check<'json' | 'msgpack' | Codec> = (value, name) => {
  if (typeof value !== 'object') return oneOf('json', 'msgpack')(value, name);
  const custom = withMethods<Codec>('encode', 'decode')(value, name);
  const isFree = label(custom.name, `${name}.name`) !== 'json' && custom.name !== 'msgpack';
  return isFree ? custom : refuse(`${name}.name`, 'a name of its own', custom.name);
};

const fastPath: Check<PortRange | false> = (value, name) => {
  // An environment variable holds the words as text.
  const word = String(value).trim().toLowerCase();
  if (word === 'true' || word === 'false') return word === 'true' && ANY_PORT;
  // 0 and 1 may mean off and on, or be meant as ports.
  const isPorts = /^:?\d+(-\d+)?$/.test(word) && Number.parseInt(word.replace(':', ''), 10) > 1;
  return isPorts
    ? portRange(value, name)
    : refuse(name, 'true, false, a port, or a range of ports such as "7600-7610"', value);
};

const context = satisfying<ContextHooks>(
  'an object with outgoing(), incoming() or both',
  (value) => {
    const hooks = [Object(value).outgoing, Object(value).incoming].filter(
      (hook) => hook !== undefined,
    );
    return hooks.length > 0 && hooks.every((hook) => typeof hook === 'function');
  },
);

const NODE_OPTION_CHECKS = {
  rendezvous: addressList,
  service: label,
  listen: bindRange,
  advertise: advertisedAddress,
  fastPath,
  ...SECURITY_CHECKS,
  codec,
  timeoutMs: milliseconds(1),
  routeTimeoutMs: milliseconds(0),
  threshold: checkThreshold,
  maxMessageBytes: wholeNumber(1, 256 * MiB),
  maxInboxBytes: wholeNumber(1),
  maxOutboxBytes: wholeNumber(1),
  maxHops: wholeNumber(1, 100_000),
  maxStreams: wholeNumber(1),
  gracePeriodMs: milliseconds(0),
  restartGraceMs: milliseconds(0),
  peerTimeoutMs: milliseconds(100, 2 ** 30),
  context,
  telemetry: withMethods<Telemetry>('attach'),
  // `TestNetwork` has `enlist`, through which it learns of each node that runs on it.
  network: withMethods<Network & { enlist?(node: unknown): void }>('attach'),
};

export type Settings = ReturnType<typeof settingsOf>;

/** Checks the options and fills in the defaults. `more` checks the keys of a layer above. */
export function settingsOf(
  given: NodeOptions,
  more: Record<string, Check<unknown>> = {},
  name = 'options',
) {
  const isUnset = typeof given === 'object' && given && 'rendezvous' in given && !given.rendezvous;
  if (isUnset) {
    throw new TypeError(
      '"rendezvous" is present but has no value. Is an environment variable unset? Give it an ' +
        'address such as "127.0.0.1:7400", or leave the key out for a network of one.',
    );
  }
  const checked = options({ ...NODE_OPTION_CHECKS, ...more } as typeof NODE_OPTION_CHECKS)(
    given,
    name,
  );
  for (const key of ['listen', 'advertise'] as const) {
    if (checked[key] && !checked.rendezvous) {
      throw new TypeError(`"${key}" needs "rendezvous": a network of one opens no socket.`);
    }
  }
  const ports = checked.listen?.ports;
  const { first, last } = checked.fastPath || ANY_PORT;
  if (first > 0 && first === last && first === ports?.first && first === ports.last) {
    throw new TypeError(`"fastPath" needs a port of its own, and "listen" has ${first}.`);
  }
  if (ports && ports.first < ports.last && checked.advertise?.port) {
    throw new TypeError(
      '"advertise" has a port, but "listen" is a range, so peers would dial the wrong process. ' +
        'Give "advertise" only the host, and it takes the port that is bound.',
    );
  }
  const { credential, service = credential?.service } = checked;
  requireSecretForCredential(checked);
  if (credential?.service === RENDEZVOUS)
    throw new TypeError(
      'This "credential" is that of the rendezvous. "kino access add" makes one for a service.',
    );
  if (credential && credential.service !== service)
    throw new TypeError(
      `"service" is "${service}", but "credential" is that of "${credential.service}".`,
    );
  return {
    ...DEFAULTS,
    ...checked,
    service,
    threshold: { ...DEFAULT_THRESHOLD, ...checked.threshold },
  };
}
