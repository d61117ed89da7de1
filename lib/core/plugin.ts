import type { Inbox } from './actors/inbox.js';
import type { JobPlugin } from './actors/job-plugin.js';
import type { CallPlugin } from './calls/call.js';
import type { Calls } from './calls/calls.js';
import { OneWaySender } from './calls/one-way.js';
import { Schedules } from './calls/schedules.js';
import type { LinkPlugin } from './link/link.js';
import type { KinoError } from './message/kino-error.js';
import type { BalancerPlugin } from './router/balancer.js';
import type { SendingParts } from './router/publisher.js';

/** The core of one node, as its plug-ins and the parts of `KinoNode` are given it. */
export interface Core extends SendingParts {
  readonly plugins: readonly NodePlugin[];
  readonly calls: Calls;
  readonly oneWay: OneWaySender;
  readonly schedules: Schedules;
  readonly inbox: Inbox;
}

/** A feature that takes part in the core's work. It has only the methods that it needs. */
export interface NodePlugin extends JobPlugin, CallPlugin, BalancerPlugin, LinkPlugin {
  /** A node that drains waits while this is true. */
  readonly isBusy?: boolean;
  /** Called again and again in the second half of a drain, and with `isTimeUp` after that. */
  hurry?(isTimeUp: boolean): void;
  /** The node is closing, and sends nothing more. */
  close?(closure: KinoError): void;
}
