import type { DeliverySink, Link } from '../link/link.js';
import type { Delivery, Finish } from '../link/link-receiver.js';
import { isStored, OVERHEAD_BYTES } from '../message/envelope.js';
import { amend, KinoError } from '../message/kino-error.js';
import { routeName } from '../message/route.js';
import type { FullThreshold } from '../message/threshold.js';
import { IdTable } from '../runtime/id-table.js';
import { holdsUpDeeperJob } from './deadlock.js';
import { KeyGates } from './gate.js';
import type { Handler, Unfinished } from './handler.js';
import type { HandlerTable } from './handler-table.js';
import { Job, type JobOwner, type JobParts } from './job.js';
import { Scheduler, TaskQueue } from './scheduler.js';

/** A full inbox takes more again at this fraction of its limit, so that it does not flap. */
const RELIEF = 0.9;

/** What the inbox holds from one link. */
interface Intake {
  /** Shared by the links of one peer, so that its order survives a reconnection. */
  readonly queue: TaskQueue;
  /** The first job of each delivery that has one which is not done. */
  readonly jobs: IdTable<Job>;
}

/** Makes a job for each handler of each delivery, and returns the delivery's credit when they allow. */
export class Inbox implements DeliverySink, JobOwner {
  readonly scheduler: Scheduler;
  readonly keys: KeyGates;
  readonly streams = { open: 0 };
  /** Unfinished deliveries, and what they take up. */
  messages = 0;
  bytes = 0;
  isFull = false;
  readonly #parts: JobParts;
  readonly #intakes = new Map<Link, Intake>();
  #deliveries = 0;
  #isAccepting = true;
  /** Set while the node drains: a job then does not rest between runs. */
  isHurried = false;

  constructor(
    parts: Omit<JobParts, 'inbox' | 'streams'>,
    private readonly handlers: HandlerTable,
  ) {
    this.#parts = { ...parts, inbox: this, streams: this.streams };
    this.scheduler = new Scheduler(parts.clock, parts.log);
    this.keys = new KeyGates(this.scheduler);
  }

  get isIdle(): boolean {
    return this.#deliveries === 0;
  }

  /** Walks all that the inbox holds, so do not call it for each message. */
  jobs(): Job[] {
    const firsts = [...this.#intakes.values()].flatMap(({ jobs }) => jobs.values());
    return firsts.flatMap(({ siblings }) => siblings);
  }

  /** The first job of the delivery with this id. */
  jobOf(link: Link, id: number): Job | undefined {
    return this.#intakes.get(link)?.jobs.get(id);
  }

  /** Says goodbye to every other node, now and when it connects, and returns what it has overdrawn. */
  stopAccepting(): void {
    this.#isAccepting = false;
    this.hurry();
    const { nodeId, router } = this.#parts;
    for (const link of router.peers.links()) if (link.state === 'open') this.opened(link);
    // The grace period is meant for one threshold of work. Newest first, as their sender queues them.
    const error = new KinoError('CLOSED', `${nodeId} shut down before it started this.`);
    for (const job of this.jobs().toReversed())
      if (job.delivery.isOverdrawn) this.giveBack(job, error);
  }

  hurry(): void {
    this.isHurried = true;
    for (const job of this.jobs()) job.wake();
  }

  /** Gives up on all that is left. What has not started goes back, and the rest sees its signal abort. */
  abandon(message: string): void {
    const error = new KinoError('CLOSED', message);
    for (const { jobs } of this.#intakes.values()) {
      for (const first of jobs.values()) {
        const { siblings } = first;
        if (siblings.every(({ state }) => state === 'queued') && this.giveBack(first, error))
          continue;
        for (const job of siblings) if (job.state !== 'done') job.abandon(error);
        this.#finish(first, error.code);
        this.#forget(first);
      }
    }
  }

  thresholdOf(channel: string): FullThreshold | undefined {
    return this.handlers.allowance(channel);
  }

  opened(link: Link): void {
    if (!this.#isAccepting && !link.isLocal) link.receiver.sayGoodbye();
  }

  arrived(link: Link, delivery: Delivery): void {
    const handlers = this.#handlersFor(delivery, link);
    if (handlers.length === 0) return this.#returnCredit(link, delivery, 'unstarted');

    const { key } = delivery.envelope;
    const hasKeyGate = key !== undefined && handlers.length === 1 && !isStored(delivery.envelope);
    const jobs = Array<Job>(handlers.length);
    for (let index = 0; index < jobs.length; index++) {
      const handler = handlers[index]!;
      const takesKey = hasKeyGate && !handler.ignoresKeys;
      const gates = takesKey ? [this.keys.of(key), ...handler.gates] : handler.gates;
      jobs[index] = new Job(this.#parts, link, delivery, handler, gates, jobs);
    }
    const first = jobs[0]!;
    const intake = this.#intakes.get(link) ?? this.#addIntake(link);
    intake.jobs.add(first);
    this.#deliveries++;
    this.messages++;
    this.#parts.counters.received++;
    this.charge(delivery.size + OVERHEAD_BYTES);
    if (!delivery.isOverdrawn) this.#schedule(intake, first);
  }

  cancelled(link: Link, id: number): void {
    const job = this.jobOf(link, id);
    if (job) callerLeft(job, new KinoError('CANCELLED', 'The caller stopped waiting.'));
  }

  pulled(link: Link, id: number, values: number, bytes: number): void {
    this.jobOf(link, id)?.responder.pulled(values, bytes);
  }

  closed(link: Link, reason: string): void {
    const jobs = this.#intakes.get(link)?.jobs;
    for (const job of jobs?.values() ?? [])
      callerLeft(job, new KinoError('PEER_LOST', `The caller was lost: ${reason}.`));
    if (jobs?.size === 0) this.#intakes.delete(link);
  }

  charge(bytes: number): void {
    const { maxInboxBytes } = this.#parts.limits;
    this.bytes += bytes;
    const isFull = this.bytes > (this.isFull ? maxInboxBytes * RELIEF : maxInboxBytes);
    if (isFull !== this.isFull) this.#setFull(isFull);
  }

  settled({ siblings, envelope }: Job): void {
    const first = siblings[0]!;
    if (!first.holdsKey || !siblings.every(isDoneWithKey)) return;
    first.holdsKey = false;
    this.keys.of(envelope.key!).leave();
  }

  progressed({ siblings }: Job): void {
    let failure: KinoError | undefined;
    let isDone = true;
    for (const job of siblings) {
      if (job.needsCredit) return;
      failure ??= job.outcome.error;
      isDone &&= job.state === 'done' || job.state === 'writtenOff';
    }
    this.#finish(siblings[0]!, failure?.code ?? 'done');
    if (isDone) this.#forget(siblings[0]!);
  }

  /** Returns an unstarted message to its sender. If the link closes first, `error` is a dead letter. */
  giveBack(
    { link, delivery, envelope, siblings }: Job,
    error: KinoError,
    how: Unfinished = 'unstarted',
  ): boolean {
    if (link.state !== 'open' || link.isLocal || delivery.isFinished) return false;
    const { deadLetters, nodeId, service } = this.#parts;
    this.#finish(siblings[0]!, how);
    if (how === 'unstarted' && (!envelope.replyTo || envelope.hops > 0)) {
      const facts = { route: routeName(envelope.route), node: nodeId, mayHaveRun: true };
      link.wire.whenRead((isRead) => {
        if (!isRead) deadLetters.report(amend(error, facts), envelope, service, delivery.origin);
      });
    }
    for (const job of siblings) {
      job.handOver();
      job.cancel(error);
    }
    this.#forget(siblings[0]!);
    return true;
  }

  holdsUpDeeperJob(job: Job): boolean {
    return holdsUpDeeperJob(job, this.jobs());
  }

  #handlersFor(delivery: Delivery, link: Link): readonly Handler[] {
    for (const plugin of this.#parts.plugins) {
      const substitute = plugin.substituteFor?.(delivery);
      if (substitute) return [substitute];
    }
    return this.handlers.select(delivery, link.isLocal);
  }

  #schedule({ queue }: Intake, first: Job): void {
    const isAlone = first.siblings.length === 1 && !sharesKey(first);
    const task = isAlone ? first : { start: () => this.#startAll(first) };
    this.scheduler.add(queue, task, first.delivery.overtakes);
  }

  /** The room that this frees on the channel may let overdrawn messages start. */
  #returnCredit(link: Link, delivery: Delivery, how: Finish): void {
    link.receiver.finish(delivery, how === 'FORBIDDEN' ? link.codeFor(how) : how);
    for (let next; (next = link.receiver.coverNext(delivery.channel));) {
      const intake = this.#intakes.get(link)!;
      this.#schedule(intake, intake.jobs.get(next.id)!);
    }
  }

  /** The jobs of one delivery take its key together. */
  #startAll(first: Job): void {
    const takesKey = sharesKey(first);
    const start = (): void => {
      first.holdsKey = takesKey;
      for (const job of first.siblings) job.start();
    };
    if (takesKey) this.keys.of(first.envelope.key!).enter({ start });
    else start();
  }

  /** Returns the delivery's credit, unless that has been done. */
  #finish({ link, delivery, siblings }: Job, how: Finish): void {
    if (delivery.isFinished) return;
    this.#returnCredit(link, delivery, how);
    this.#parts.counters.finished++;
    this.messages--;
    let bytes = delivery.size + OVERHEAD_BYTES;
    for (const { decodedBytes } of siblings) bytes += decodedBytes;
    this.charge(-bytes);
  }

  /** Lets go of the delivery, unless that has been done. */
  #forget({ link, id }: Job): void {
    const jobs = this.#intakes.get(link)?.jobs;
    if (!jobs?.delete(id)) return;
    this.#deliveries--;
    if (link.state === 'closed' && jobs.size === 0) this.#intakes.delete(link);
  }

  #addIntake(link: Link): Intake {
    const earlier = [...this.#intakes].find(([other]) => other.peer.id === link.peer.id);
    const intake = { queue: earlier?.[1].queue ?? new TaskQueue(), jobs: new IdTable<Job>() };
    this.#intakes.set(link, intake);
    return intake;
  }

  #setFull(isFull: boolean): void {
    this.isFull = isFull;
    for (const link of this.#parts.router.peers.links()) {
      if (link.state !== 'open') continue;
      link.reportPressure();
      // Senders go on sending until they hear, so this cannot wait for the end of the turn.
      link.wire.flush();
    }
  }
}

/**
 * Only a flow's first step answers to its caller. Once it has begun, a flow runs to its end. So does a
 * durable message, whose producer will come back for the outcome.
 */
function callerLeft({ envelope, siblings }: Job, reason: KinoError): void {
  if (envelope.replyTo === undefined || envelope.hops > 0) return;
  if (isStored(envelope) && siblings.some(({ state }) => state !== 'queued')) return;
  for (const job of siblings) job.cancel(reason);
}

/** Whether the delivery holds its key for all its jobs. Otherwise its lone job has the key as a gate. */
function sharesKey({ envelope, siblings }: Job): boolean {
  return (
    envelope.key !== undefined &&
    (siblings.length > 1 || isStored(envelope)) &&
    siblings.some(({ handler }) => !handler.ignoresKeys)
  );
}

/** A durable message that has timed out is sent again, so its hung run must not keep the key. */
function isDoneWithKey({ state, isAtWork, envelope }: Job): boolean {
  if (state === 'writtenOff') return isStored(envelope);
  return state !== 'queued' && state !== 'resting' && !isAtWork;
}
