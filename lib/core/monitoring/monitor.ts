import { isolated } from '../runtime/async-context.js';
import { oneOf } from '../runtime/checks.js';
import type { Log } from '../runtime/log.js';
import type { KinoCounters, KinoEvents } from './events.js';

type EventName = keyof KinoEvents;
type EventOf<Name extends EventName> = Parameters<KinoEvents[Name]>[0];

const checkEvent = oneOf<EventName>(
  'peerUp',
  'peerBusy',
  'peerLost',
  'channelBlocked',
  'channelResumed',
  'replicaEjected',
  'replicaRestored',
  'deadLetter',
  'refused',
  'rendezvousConnected',
  'rendezvousLost',
);

/** The listeners of a server or client. They outlast any one node, as a client can reconnect. */
export class Listeners {
  readonly #byEvent = new Map<EventName, Set<(event: never) => unknown>>();

  /** Returns a function that removes the listener. */
  add<Name extends EventName>(name: Name, listener: KinoEvents[Name]): () => void {
    const listeners = this.#byEvent.get(checkEvent(name, 'event')) ?? new Set();
    this.#byEvent.set(name, listeners.add(listener));
    return () => void listeners.delete(listener);
  }

  of<Name extends EventName>(name: Name): ((event: EventOf<Name>) => unknown)[] {
    return [...(this.#byEvent.get(name) ?? [])] as ((event: EventOf<Name>) => unknown)[];
  }
}

/** Where a node's parts report what happens. */
export class Monitor {
  readonly counters: KinoCounters = {
    sent: 0,
    received: 0,
    finished: 0,
    handlerFailures: 0,
    expired: 0,
    calls: 0,
    failedCalls: 0,
    lateReplies: 0,
    redelivered: 0,
    overloaded: 0,
    deadLetters: 0,
    blocks: 0,
    peersLost: 0,
    skippedTicks: 0,
    retries: 0,
    ejections: 0,
    restorations: 0,
    writtenOff: 0,
    refusals: 0,
  };
  /** Set once the process is exiting, when no microtask will run any more. */
  isExiting = false;
  readonly #log: Log;
  readonly #listeners: Listeners;

  constructor(log: Log, listeners: Listeners) {
    this.#log = log;
    this.#listeners = listeners;
  }

  hasListeners(name: EventName): boolean {
    return this.#listeners.of(name).length > 0;
  }

  /** Listeners run in a microtask, so that one that sends a message finds no table half changed. */
  emit<Name extends EventName>(name: Name, event: EventOf<Name>): void {
    for (const listener of this.#listeners.of(name)) {
      const call = (): unknown => this.#log.contain(`A "${name}" listener`, () => listener(event));
      isolated(this.isExiting ? call : () => queueMicrotask(call));
    }
  }
}
