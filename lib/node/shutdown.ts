import { KinoError } from '../core/message/kino-error.js';
import type { Tracer } from '../core/monitoring/telemetry.js';
import type { Core } from '../core/plugin.js';
import { waitFor } from '../core/runtime/wait.js';
import type { Presence } from './membership.js';
import type { Subscriptions } from './subscriptions.js';

/** What a node has to finish beside its core. */
export interface ClosingNode {
  readonly subscriptions: Subscriptions;
  readonly tracer: Tracer | undefined;
  readonly onDrain: ReadonlySet<() => void>;
  reannounce(): void;
}

/**
 * The end of a node, in two steps. Each happens once, however often it is asked for.
 *
 * - Draining: it takes nothing from other nodes, and finishes what it accepted. It can still send.
 * - Closing: it fails the calls that wait, delivers what it owes, and lets go of its sockets.
 */
export class Shutdown {
  #draining: Promise<void> | undefined;
  #closing: Promise<void> | undefined;

  constructor(
    private readonly core: Core,
    private readonly node: ClosingNode,
    private readonly presence: Presence | undefined,
    private readonly onClosed: () => void,
  ) {}

  get isDraining(): boolean {
    return this.#draining !== undefined;
  }

  drain(gracePeriodMs = this.core.limits.gracePeriodMs): Promise<void> {
    // Deferred, so that the registration which it announces already says that the node is draining.
    return (this.#draining ??= Promise.resolve().then(() => this.#drain(gracePeriodMs)));
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  halt(error = this.#closure()): Promise<void> {
    this.#draining ??= Promise.resolve();
    return (this.#closing ??= this.#stop(error));
  }

  async #drain(gracePeriodMs: number): Promise<void> {
    const { nodeId, clock, router, inbox, schedules } = this.core;
    const deadline = clock.now() + gracePeriodMs;
    schedules.abandon();
    for (const listener of this.node.onDrain) listener();
    router.balancer.isLeaving = true;
    router.reconsider();
    this.node.reannounce();
    inbox.stopAccepting();
    // A service that is away gets half of the time to return, and plug-ins get the other half.
    const isDone = (): boolean => {
      if (clock.now() >= deadline - gracePeriodMs / 2) this.#hurry(clock.now() >= deadline);
      return this.#isIdle;
    };
    const completing = this.node.subscriptions.drain(gracePeriodMs);
    await Promise.all([completing, waitFor(clock, gracePeriodMs, isDone)]);
    if (await waitFor(clock, deadline - clock.now(), isDone)) return;
    inbox.abandon(
      `${nodeId} shut down, and this was not done within gracePeriodMs (${gracePeriodMs}).`,
    );
  }

  async #close(): Promise<void> {
    const { clock, publisher, calls, limits } = this.core;
    const closure = this.#closure();
    await this.drain();
    await waitFor(clock, limits.gracePeriodMs, () => {
      this.#hurry(true);
      // Messages that the node has sent to itself since the drain may still have handlers that make
      // calls.
      if (!this.#isIdle) return false;
      calls.failAll(closure);
      publisher.stopExpectingVersions();
      return this.#owesNothing;
    });
    await this.#stop(closure);
  }

  async #stop(error: KinoError): Promise<void> {
    const { router, publisher, calls, inbox, schedules } = this.core;
    schedules.abandon();
    this.node.subscriptions.completeAll();
    inbox.abandon(error.message);
    calls.failAll(error);
    for (const plugin of this.core.plugins) plugin.close?.(error);
    await router.close(error);
    publisher.stopExpectingVersions();
    await this.presence?.close();
    this.node.tracer?.close();
    this.core.log.close();
    this.onClosed();
  }

  #hurry(isTimeUp: boolean): void {
    for (const plugin of this.core.plugins) plugin.hurry?.(isTimeUp);
  }

  #closure(): KinoError {
    return new KinoError('CLOSED', `${this.core.nodeId} has shut down.`);
  }

  /** Its own work includes that of its plug-ins, and what it has sent to itself. */
  get #isIdle(): boolean {
    const { inbox, router, plugins } = this.core;
    if (plugins.some(({ isBusy }) => isBusy)) return false;
    const links = router.peers.links();
    return inbox.isIdle && links.every((link) => !link.isLocal || link.sender.load === 0);
  }

  get #owesNothing(): boolean {
    const { router, publisher } = this.core;
    return (
      !publisher.isSearching &&
      router.waiting.routes.size === 0 &&
      router.peers.links().every(({ sender, wire }) => !sender.hasBacklog && !wire.owesDelivery)
    );
  }
}
