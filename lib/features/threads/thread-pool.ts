import type { Scheduled } from '../../core/calls/schedules.js';
import { amend, KinoError } from '../../core/message/kino-error.js';
import { classOfRoute } from '../../core/message/message-class.js';
import { bufferOf } from '../../core/message/payload.js';
import { quoted, routeName } from '../../core/message/route.js';
import { acceptPort, portDialler } from '../../core/network/port-host.js';
import { readRegistration, readUpdate, writeUpdate } from '../../core/rendezvous/protocol.js';
import type { Registration } from '../../core/rendezvous/registration.js';
import { KinoNode } from '../../node/kino-node.js';
import type { MembershipParts, Presence } from '../../node/membership.js';
import { flushAtExit, reportUnsent, takeUnsent } from '../../node/exit-flush.js';
import { reportThreadsAtExit, reportUnsentOfThread } from './last-words.js';
import { Gateway } from '../relay/gateway.js';
import {
  POOL_ADDRESS,
  restoreEnvelope,
  threadAddress,
  type Note,
  type ThreadData,
} from './notes.js';
import { StandIns } from './stand-ins.js';
import { Thread, type ThreadEntry } from './thread.js';

/** Beyond the grace period, for the hooks of a worker's own modules. */
const SHUTDOWN_MS = 2_000;

export interface PoolSettings {
  readonly entry: ThreadEntry;
  readonly threads: number;
  readonly data: Pick<ThreadData, 'module' | 'workersCall' | 'options' | 'needs' | 'logLevels'>;
}

/**
 * Worker threads behind an app's node.
 *
 * Each thread is a node in a private network, linked by message ports to the pool's own node. That
 * one bridges both ways: the app's node gets stand-ins for the threads' handlers, and the threads
 * see the whole network through it. So balancing, credit and redelivery are those of any network.
 */
export class ThreadPool {
  readonly #app: KinoNode;
  readonly #node: KinoNode;
  readonly #threads: Thread[];
  /** The last registration of each thread. A dead one's routes stay offered unless its successor cannot start. */
  readonly #registrations: (Registration | undefined)[] = [];
  /** What each thread has scheduled, by serial. */
  readonly #timers: Map<number, Scheduled>[];
  readonly #standIns: StandIns;
  readonly #gateway: Gateway;
  #directory: Buffer | undefined;
  #isUp = false;
  #starting: Promise<void> | undefined;
  #closing: Promise<void> | undefined;
  #stopWatchingExit: (() => void) | undefined;

  constructor(app: KinoNode, { entry, threads, data }: PoolSettings) {
    const { runtime, settings, tracer, sendObservers } = (this.#app = app);
    const traits = {
      name: `${app.id}-thread`,
      isTraced: !!tracer,
      isRecorded: sendObservers.length > 0,
    };
    this.#node = new KinoNode(
      {
        ...settings,
        rendezvous: undefined,
        network: undefined,
        credential: undefined,
        telemetry: undefined,
        restartGraceMs: 0,
      },
      runtime,
      { name: `${app.id}-pool`, presence: (parts) => this.#presence(parts) },
    );
    this.#standIns = new StandIns(app, this.#node, (id) => this.#publicId(id));
    this.#gateway = new Gateway({
      near: this.#node,
      far: app,
      lets: () => true,
      keepsSender: false,
    });
    this.#timers = Array.from({ length: threads }, () => new Map());
    this.#threads = Array.from({ length: threads }, (_, slot) => {
      const thread: Thread = new Thread({
        entry,
        data: { ...data, ...traits, address: threadAddress(slot) },
        runtime,
        started: () => this.#introduce(thread),
        heard: (note) => this.#hear(slot, note),
        ended: (hadStarted) => this.#ended(slot, hadStarted),
      });
      return thread;
    });
    app.onDrain.add(() => this.#tellAll({ kind: 'drain' }));
    app.meter.onCounting.add((forMs) => this.#tellAll({ kind: 'count', forMs }));
  }

  start(): Promise<void> {
    return (this.#starting ??= this.#start());
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  async #start(): Promise<void> {
    try {
      await this.#node.announce();
      await Promise.all(this.#threads.map((thread) => thread.start()));
      this.#offerRoutes();
      this.#isUp = true;
      if (!this.#app.settings.network) this.#stopWatchingExit = flushAtExit(this.#exiting);
      this.#node.reannounce();
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  async #close(): Promise<void> {
    const withinMs = this.#app.settings.gracePeriodMs + SHUTDOWN_MS;
    await Promise.all(this.#threads.map((thread) => thread.close(withinMs)));
    await this.#node.close();
    this.#gateway.close();
    this.#stopWatchingExit?.();
  }

  readonly #exiting = (): undefined => {
    reportThreadsAtExit(this.#app.core, this.#threads);
    reportUnsent(this.#app.core, 'The process', takeUnsent(this.#node.core));
  };

  #presence({ identity, router, deadLetters }: MembershipParts): Presence {
    const app = this.#app;
    identity.address = POOL_ADDRESS;
    router.peers.dialler = portDialler(({ port: number }, port) =>
      this.#threads[number - 1]!.tell({ kind: 'connect', port }),
    );
    deadLetters.redirect = (error, route, facts) => {
      const node = error.node && this.#publicId(error.node);
      app.deadLetters.reportFacts(amend(error, { node }), route, facts, () => facts.message);
    };
    return {
      start: async () => {},
      announce: (registration) => {
        const { isComplete } = app.router.directory;
        const frame = writeUpdate({
          isSnapshot: false,
          isComplete,
          registrations: [registration],
          removed: [],
        });
        if (this.#directory?.equals(frame)) return;
        this.#directory = frame;
        this.#tellAll({ kind: 'routes', frame });
      },
      settled: async () => {},
      close: async () => {},
    };
  }

  #tellAll(note: Note): void {
    for (const thread of this.#threads) thread.tell(note);
  }

  /** A thread that starts while a service is away learns of that as a new node would. */
  #introduce(thread: Thread): void {
    if (!this.#directory) return;
    const departures = this.#app.router.directory.departed();
    const frame = writeUpdate({ ...readUpdate(this.#directory), departures });
    thread.tell({ kind: 'routes', frame });
  }

  #hear(slot: number, note: Note): void {
    const { router, deadLetters } = this.#node;
    if (note.kind === 'connect')
      acceptPort(note.port, (connection) => router.peers.accept(connection));
    else if (note.kind === 'deadLetter') {
      const { error, route, facts } = note;
      const type = classOfRoute(route);
      // A value that comes through a message port is a plain copy, without its class.
      if (type && facts.message) Object.setPrototypeOf(facts.message, type.prototype);
      deadLetters.reportFacts(
        new KinoError(error.code, error.message, error),
        route,
        facts,
        () => facts.message,
      );
    } else if (note.kind === 'unsent') {
      reportUnsentOfThread(this.#app.core, note.messages);
    } else if (note.kind === 'failed') {
      this.#app.meter.record(note.ending);
    } else if (note.kind === 'scheduled') {
      this.#timers[slot]!.set(note.envelope.serial, note);
    } else if (note.kind === 'unscheduled') {
      this.#timers[slot]!.delete(note.serial);
    } else if (note.kind === 'sent') {
      for (const observe of this.#app.sendObservers)
        observe(restoreEnvelope(note.envelope), note.how);
    } else if (note.kind === 'routes') {
      this.#list([(this.#registrations[slot] = readRegistration(bufferOf(note.frame)))], undefined);
      this.#offerRoutesOrSay();
    }
  }

  #ended(slot: number, hadStarted: boolean): void {
    this.#list([], this.#registrations[slot]?.id);
    this.#reportTimers(slot);
    if (hadStarted) return;
    this.#registrations[slot] = undefined;
    this.#offerRoutesOrSay();
  }

  #reportTimers(slot: number): void {
    const { id: appId, settings, deadLetters } = this.#app;
    const id = this.#registrations[slot]?.id ?? appId;
    for (const { envelope, service } of this.#timers[slot]!.values()) {
      const { route, serial } = envelope;
      const message = `A worker of ${appId} died while ${quoted(route)} was scheduled.`;
      const error = new KinoError('PEER_LOST', message, { route: routeName(route), node: appId });
      const origin = { id, service: settings.service ?? '', serial };
      deadLetters.report(error, restoreEnvelope(envelope), service, origin);
    }
    this.#timers[slot]!.clear();
  }

  /** Nobody outside knows the nodes of the pool, so their failures go under the app's id. */
  #publicId(id: string): string {
    return id.startsWith(`${this.#app.id}-`) ? this.#app.id : id;
  }

  #list(registrations: Registration[], gone: string | undefined): void {
    const { router } = this.#node;
    router.directory.apply({
      isSnapshot: false,
      isComplete: true,
      registrations,
      removed: gone ? [gone] : [],
    });
    router.reconsider();
  }

  #offerRoutes(): void {
    this.#standIns.update(
      new Map(
        this.#registrations.flatMap((registration) => [...(registration?.nodes[0]!.offers ?? [])]),
      ),
    );
  }

  #offerRoutesOrSay(): void {
    // At start-up, `start` adds the handlers instead, so that a refused one fails the app.
    if (!this.#isUp || this.#closing) return;
    try {
      this.#offerRoutes();
    } catch (error) {
      this.#app.runtime.log.error((error as Error).message);
    }
  }
}
