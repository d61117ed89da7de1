import { KinoError } from '../message/kino-error.js';
import { waitFor } from '../runtime/wait.js';
import type { KinoNode } from './kino-node.js';
import type { Presence } from './membership.js';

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
    private readonly node: KinoNode,
    private readonly presence: Presence | undefined,
    private readonly onClosed: () => void,
  ) {}

  get isDraining(): boolean {
    return this.#draining !== undefined;
  }

  get isClosing(): boolean {
    return this.#closing !== undefined;
  }

  drain(): Promise<void> {
    // Deferred, so that the record which it announces already says that the node is draining.
    return (this.#draining ??= Promise.resolve().then(() => this.#drain()));
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  halt(error = this.#closure()): Promise<void> {
    this.#draining ??= Promise.resolve();
    return (this.#closing ??= this.#stop(error));
  }

  async #drain(): Promise<void> {
    const { id, post, inbox, schedules, subscriptions, settings } = this.node;
    const { router, clock } = post;
    const { gracePeriodMs } = settings;
    const deadline = clock.now() + gracePeriodMs;
    schedules.abandon();
    for (const listener of this.node.onDrain) listener();
    router.chooser.isLeaving = true;
    router.reconsider();
    this.presence?.announce();
    for (const link of router.peers.links()) {
      if (link.state === 'open' && !link.isLocal) link.inbound.sayGoodbye();
    }
    await subscriptions.drain(gracePeriodMs);
    if (await waitFor(clock, deadline - clock.now(), () => this.#isIdle)) return;
    inbox.abandon(
      `${id} shut down, and this was not done within gracePeriodMs (${gracePeriodMs}).`,
    );
  }

  async #close(): Promise<void> {
    const { post, calls, settings } = this.node;
    const closure = this.#closure();
    await this.drain();
    await waitFor(post.clock, settings.gracePeriodMs, () => {
      // Work that it has given itself since the drain may still be making calls.
      if (!this.#isIdle) return false;
      calls.failAll(closure);
      post.versions.judgeAll();
      return this.#owesNothing;
    });
    await this.#stop(closure);
  }

  async #stop(error: KinoError): Promise<void> {
    const { post, calls, inbox, schedules, subscriptions } = this.node;
    schedules.abandon();
    subscriptions.completeAll();
    inbox.abandon(error.message);
    calls.failAll(error);
    post.isClosed = true;
    post.versions.judgeAll();
    await post.router.close(error);
    await this.presence?.close();
    post.tracer?.close();
    this.onClosed();
  }

  #closure(): KinoError {
    return new KinoError('CLOSED', `${this.node.id} has shut down.`);
  }

  /** A message from this node to itself is its own work from the moment it is sent. */
  get #isIdle(): boolean {
    const { inbox, post } = this.node;
    const links = post.router.peers.links();
    return inbox.isIdle && links.every((link) => !link.isLocal || link.outbound.load === 0);
  }

  get #owesNothing(): boolean {
    const { router, searching } = this.node.post;
    return (
      searching.bytes === 0 &&
      router.waiting().length === 0 &&
      router.peers.links().every(({ outbound, wire }) => !outbound.hasBacklog && !wire.owesDelivery)
    );
  }
}
