import type { NodeApi } from '../../node/node-api.js';
import { Administration } from './administration.js';
import { BacklogWatch } from './backlog-watch.js';
import { describeFailure, isTransient, type Database } from './database.js';
import { Marks } from './marks.js';
import { MessageWriter } from './message-writer.js';
import { prepareSchema } from './migrations.js';
import type { DurableSettings } from './options.js';
import { PollLoop } from './poll-loop.js';
import { Reports } from './reports.js';
import { Retention } from './retention.js';
import { Routine } from './routine.js';
import { Store } from './store.js';

const RELISTEN_MS = 1_000;
/** How long shutdown waits for a database that does not answer. */
const PATIENCE_MS = 3_000;

/** The durable side of one node: it builds the parts, and leads them from start to close. It knows nothing of Nest. */
export class DurableNode {
  readonly store: Store;
  readonly writer: MessageWriter;
  readonly marks: Marks;
  readonly administration: Administration;
  readonly reports: Reports;
  readonly loop: PollLoop;
  readonly #startUp: Routine;
  readonly #upkeep: readonly Routine[];
  /** Whether its role may do more in the tables than insert. */
  #mayDeliver = false;
  #preparing: Promise<void> | undefined;
  #stopping: Promise<void> | undefined;

  constructor(
    readonly node: NodeApi,
    private readonly database: Database,
    private readonly settings: DurableSettings,
  ) {
    const { runtime } = node;
    const { service } = node.settings;
    if (!service) {
      throw new Error(
        'DurableModule needs the option "service" of KinoModule: the replicas of a service share its stored messages.',
      );
    }
    const store = (this.store = new Store(
      database,
      settings.schema,
      { id: node.id, service },
      runtime.random,
    ));
    const reports = (this.reports = new Reports(database, settings.schema));
    const loop = (this.loop = new PollLoop(node, store, settings.retry));
    const parts = { node, database, store, schema: `"${settings.schema}"` };
    this.administration = new Administration(database, settings.schema, reports);
    this.marks = new Marks({ ...parts, keepMs: settings.keepMarksMs });
    this.writer = new MessageWriter({
      ...parts,
      prepare: () => this.prepare(),
      loop,
    });
    const retention = new Retention(node, store, loop.book, settings.retain);
    const watch = new BacklogWatch({
      runtime,
      restartGraceMs: node.settings.restartGraceMs,
      read: () => reports.backlogs({ producer: store.producer }),
      readOrphans: () => reports.orphans(),
      hasUntaken: async () => loop.book.ledger && store.adoptUnicasts(loop.book.absent),
    });
    node.workSources.push(async () => {
      await this.#startUp.runAgain();
      return await loop.unfinished();
    });
    node.statsSources.push(() => ({ durable: watch.latest }));
    node.onDrain.add(() => void this.stop());
    // A node that is halted does not drain.
    node.status.subscribe((status) => status === 'disconnected' && void this.stop());
    this.#startUp = new Routine(runtime, () => this.#begin());
    this.#upkeep = [
      () => watch.measure(),
      () => this.#listen(),
      () => this.marks.prune(),
      () => retention.prune(),
    ].map((task) => new Routine(runtime, task));
  }

  /** Resolves when the tables are there. After a failure, the next call tries again. */
  prepare(): Promise<void> {
    return (this.#preparing ??= this.#prepare().catch((error) => {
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
    return (this.#stopping ??= this.#within(limitMs, this.#stop()).finally(() => this.loop.halt()));
  }

  async close(): Promise<void> {
    await this.stop();
    await this.#within(PATIENCE_MS, this.database.close());
  }

  async #prepare(): Promise<void> {
    const { schema, migrate } = this.settings;
    await prepareSchema(this.database, schema, migrate);
    this.#mayDeliver = await this.store.open();
  }

  async #stop(): Promise<void> {
    await this.#startUp.stop();
    await Promise.all([this.loop, ...this.#upkeep].map((each) => each.stop()));
  }

  #within(limitMs: number, work: Promise<void>): Promise<void> {
    return new Promise((resolve, reject) => {
      const timer = this.node.runtime.clock.after(limitMs, resolve);
      work.then(resolve, reject).finally(() => timer.cancel());
    });
  }

  async #begin(): Promise<number> {
    await this.prepare();
    const { log } = this.node.runtime;
    const { producer } = this.store;
    if (producer !== this.node.settings.service)
      log.warn(
        `This service has been renamed with "kino durable rename". Its durable messages are those of "${producer}".`,
      );
    if (this.#mayDeliver) {
      this.loop.start();
      for (const routine of this.#upkeep) routine.wake();
    } else
      log.warn(
        `The role of DurableModule may not read its tables, so this replica of "${producer}" only emits. Another must deliver.`,
      );
    void this.#startUp.stop();
    return Infinity;
  }

  async #listen(): Promise<number> {
    const { schema, listen } = this.settings;
    if (!listen) return Infinity;
    await this.database.keepListening(schema, (producer) => {
      if (producer === this.store.producer) this.loop.wake();
    });
    return RELISTEN_MS;
  }
}
