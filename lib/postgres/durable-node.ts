import type { HandlerDescription, JobControl } from '../actors/handler.js';
import { messageIdOf, type Distribution, type Message } from '../message/envelope.js';
import { KinoError } from '../message/kino-error.js';
import { quoted, routeName } from '../message/route.js';
import type { KinoNode } from '../node/kino-node.js';
import { Administration } from './administration.js';
import { BacklogWatch } from './backlog-watch.js';
import { describeFailure, isTransient, type Database } from './database.js';
import { DeliveryLoop } from './delivery-loop.js';
import { prepareSchema } from './migrations.js';
import type { DurableSettings } from './options.js';
import { Routine } from './routine.js';
import { Store, type NewMessage } from './store.js';
import { isStorable, type StoredHeaders } from './stored-message.js';
import type { RowReader } from './transaction.js';

/**
 * Transactions that notify commit one at a time, across the whole database. So only one message in
 * this many milliseconds does, and the polls that follow find the others.
 */
const NOTIFY_EVERY_MS = 10;
const RELISTEN_MS = 1_000;
/** How long shutdown waits for a database that does not answer. */
const PATIENCE_MS = 3_000;
const PRUNE = { everyMs: 60_000, marks: 5_000 };

/** How a message is to be stored. */
export interface Storing {
  readonly distribution: Exclude<Distribution, 'broadcast'>;
  readonly transaction: RowReader | undefined;
  readonly delayMs: number | undefined;
}

/** The durable side of one node: it stores messages, and runs the routines that deliver them. It knows nothing of Nest. */
export class DurableNode {
  readonly store: Store;
  readonly administration: Administration;
  readonly #loop: DeliveryLoop;
  readonly #startUp: Routine;
  readonly #upkeep: readonly Routine[];
  #preparing: Promise<void> | undefined;
  #stopping: Promise<void> | undefined;
  #notifiedAt = -Infinity;

  constructor(
    private readonly node: KinoNode,
    private readonly database: Database,
    private readonly settings: DurableSettings,
  ) {
    const { runtime } = node;
    const { service: producer } = node.settings;
    if (!producer) {
      throw new Error(
        'DurableModule needs the option "service" of KinoModule: the replicas of a service share its stored messages.',
      );
    }
    this.store = new Store(database, settings.schema, producer, node.id);
    this.administration = new Administration(database, settings.schema);
    this.#loop = new DeliveryLoop(node, this.store, settings.retry);
    const watch = new BacklogWatch(
      runtime,
      () => node.nodes(),
      () => this.administration.backlogs({ producer }),
    );
    node.statsSources.push(() => ({ durable: watch.latest }));
    node.onDrain.add(() => void this.stop());
    this.#startUp = new Routine(runtime, () => this.#begin());
    this.#upkeep = [() => watch.measure(), () => this.#listen(), () => this.#prune()].map(
      (task) => new Routine(runtime, task),
    );
  }

  /** Resolves when the tables are there. After a failure, the next call tries again. */
  prepare(): Promise<void> {
    const { schema, migrate } = this.settings;
    return (this.#preparing ??= prepareSchema(this.database, schema, migrate).catch((error) => {
      this.#preparing = undefined;
      throw error;
    }));
  }

  /** Rejects if the set-up is wrong. A database that is only down is waited for in the background. */
  async check(): Promise<void> {
    try {
      await this.prepare();
    } catch (cause) {
      if (isTransient(cause)) return;
      await this.close();
      throw new Error(`DurableModule cannot start: ${describeFailure(cause)}`, { cause });
    }
  }

  start(): void {
    this.#startUp.wake();
  }

  /** Ends the delivering. Messages can still be stored, for the next replica that runs. */
  stop(): Promise<void> {
    const limitMs = this.node.settings.gracePeriodMs + PATIENCE_MS;
    return (this.#stopping ??= this.#within(limitMs, this.#stop()));
  }

  async close(): Promise<void> {
    await this.stop();
    await this.#within(PATIENCE_MS, this.database.close());
  }

  /**
   * Resolves to whether the job's message has no mark of this name yet. Two handlers that shared a
   * mark would each take the other's work for their own, so that throws.
   */
  async once(
    { messageId, handler }: JobControl,
    name: string,
    transaction: RowReader,
  ): Promise<boolean> {
    const identify = (each: HandlerDescription): string => {
      const namesakes = this.node
        .handlersOf(each.route)
        .filter(({ method }) => method?.name === each.method?.name);
      return JSON.stringify([
        each.route,
        each.method?.name,
        namesakes.findIndex((other) => other === each),
      ]);
    };
    const own = identify(handler);
    const earlier = await this.store.mark({ messageId, name, handler: own }, transaction);
    if (earlier === undefined || earlier === own) return earlier === undefined;
    const [route] = JSON.parse(earlier) as [string];
    const rival = this.node.handlersOf(route).find((each) => identify(each) === earlier);
    if (!rival) return false;
    throw new Error(
      `${rival.method?.name} and ${handler.method?.name} both ask once() about one message. Give the newer of them a name of its own: once(ctx, transaction, 'name').`,
    );
  }

  /** Encodes the message before its first `await`, while the caller's context is current. */
  async add(message: Message, storing: Storing): Promise<void> {
    const { tracer, runtime } = this.node;
    const span = tracer?.sending(routeName(message.route), storing.distribution);
    try {
      const row = this.#rowOf({ ...message, trace: span?.trace }, storing);
      // A transaction must not wait for a second connection, which may come from the pool that it has used up.
      if (!storing.transaction) await this.prepare();
      const now = runtime.clock.now();
      const notifies = this.settings.listen && now - this.#notifiedAt >= NOTIFY_EVERY_MS;
      if (notifies) this.#notifiedAt = now;
      await this.store.add(row, notifies, storing.transaction);
    } catch (error) {
      span?.end(
        error instanceof KinoError ? error : new KinoError('UNAVAILABLE', describeFailure(error)),
      );
      throw error;
    }
    span?.end(undefined);
    this.#loop.expect();
  }

  #rowOf(message: Message, { distribution, delayMs }: Storing): NewMessage {
    const { id, encoder } = this.node;
    const envelope = encoder.encode(message, Infinity);
    const { route, key = null, payload, serial, metadata, correlationId, trace } = envelope;
    if (!isStorable(route) || !isStorable(key ?? '')) {
      const reason = `The pattern or key of ${quoted(route)} has a NUL or half of a character, which PostgreSQL cannot store.`;
      throw new KinoError('BAD_MESSAGE', reason, { route: routeName(route), node: id });
    }
    const headers: StoredHeaders = {
      origin: { id, service: this.store.producer, serial },
      codec: payload.codec,
      isPacket: payload.isPacket || undefined,
      isUnicast: distribution === 'unicast' || undefined,
      to: message.options.to,
      metadata,
      correlationId,
      trace,
    };
    return {
      messageId: messageIdOf(headers.origin),
      route,
      key,
      headers: JSON.stringify(headers),
      payload: Buffer.from(payload.body),
      delayMs,
    };
  }

  async #stop(): Promise<void> {
    await this.#startUp.stop();
    await Promise.all([this.#loop, ...this.#upkeep].map((each) => each.stop()));
  }

  #within(limitMs: number, work: Promise<void>): Promise<void> {
    return new Promise((resolve, reject) => {
      const timer = this.node.runtime.clock.after(limitMs, resolve);
      work.then(resolve, reject).finally(() => timer.cancel());
    });
  }

  async #begin(): Promise<number> {
    await this.prepare();
    this.#loop.start();
    for (const routine of this.#upkeep) routine.wake();
    return Infinity;
  }

  async #listen(): Promise<number> {
    const { schema, listen } = this.settings;
    if (!listen) return Infinity;
    await this.database.keepListening(schema, (producer) => {
      if (producer === this.store.producer) this.#loop.wake();
    });
    return RELISTEN_MS;
  }

  async #prune(): Promise<number> {
    const { keepMarksMs } = this.settings;
    const hasMore = await this.store.pruneMarks(keepMarksMs, PRUNE.marks);
    return hasMore ? 0 : Math.min(PRUNE.everyMs, Math.max(1_000, keepMarksMs));
  }
}
