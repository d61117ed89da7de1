import type { KinoError } from '../message/kino-error.js';
import { quoted, routeName } from '../message/route.js';
import { isolated } from '../runtime/async-context.js';
import { oneOf } from '../runtime/checks.js';
import { describeError, type Log } from '../runtime/log.js';
import type { KinoCounters, KinoEvents, MessageFacts, RecentDeadLetter } from './events.js';

type EventName = keyof KinoEvents;
type EventOf<Name extends EventName> = Parameters<KinoEvents[Name]>[0];

const RECENT_DEAD_LETTERS = 20;

const checkEvent = oneOf<EventName>(
  'peerUp',
  'peerBusy',
  'peerLost',
  'channelBlocked',
  'channelResumed',
  'deadLetter',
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

type DeadLetterSink = (error: KinoError, route: string, facts: MessageFacts) => void;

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
  };
  readonly recentDeadLetters: RecentDeadLetter[] = [];
  readonly #log: Log;
  readonly #listeners: Listeners;
  #forward: DeadLetterSink | undefined;

  constructor(log: Log, listeners: Listeners) {
    this.#log = log;
    this.#listeners = listeners;
  }

  /** Listeners run in a microtask: one that throws or sends finds no table half changed. */
  emit<Name extends EventName>(name: Name, event: EventOf<Name>): void {
    for (const listener of this.#listeners.of(name)) {
      isolated(() => Promise.resolve(event).then(listener)).catch((error) => {
        this.#log.warnSparingly(name, `A "${name}" listener threw: ${describeError(error)}`);
      });
    }
  }

  /** Has another node report this one's dead letters: a thread's belong to its app. */
  forwardDeadLetters(sink: DeadLetterSink): void {
    this.#forward = sink;
  }

  /** `describe` decodes the message. It runs only if someone listens. */
  deadLetter(error: KinoError, route: string, describe: () => MessageFacts): void {
    this.counters.deadLetters++;
    if (this.#forward) return this.#forward(error, route, isolated(describe));
    // What a handler threw may quote the payload.
    const reason =
      error.code === 'HANDLER_FAILED' ? `A handler on ${error.node} failed.` : error.message;
    const recent = { at: Date.now(), code: error.code, route: routeName(route), reason };
    if (this.recentDeadLetters.push(recent) > RECENT_DEAD_LETTERS) this.recentDeadLetters.shift();
    this.#log.warnSparingly(
      `${error.code} ${route}`,
      `Dead letter on ${quoted(route)} (${error.code}): ${reason}`,
    );
    if (this.#listeners.of('deadLetter').length === 0) return;
    this.emit('deadLetter', { error, route: routeName(route), ...isolated(describe) });
  }
}
