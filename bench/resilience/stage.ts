import { setTimeout as delay } from 'node:timers/promises';
import type { ClientKinoOptions } from 'nestjs-kino';
import { Child } from '../support/child.js';
import type { Commands } from '../support/obey.js';
import type { commands as callerCommands } from './programs/caller.js';
import type { commands as rendezvousCommands } from './programs/rendezvous.js';
import type { commands as serviceCommands, ServiceSettings } from './programs/service.js';

export type Caller = Child<typeof callerCommands>;
export type Service = Child<typeof serviceCommands>;

/** The processes of one row, all on loopback. Closing it ends them, and all the row's waits. */
export class Stage {
  readonly #children: { stop(signal: NodeJS.Signals): Promise<void> }[] = [];
  readonly #closing = new AbortController();
  #rendezvous = '127.0.0.1:0';

  /** The address of the rendezvous. */
  get address(): string {
    return this.#rendezvous;
  }

  /** The first takes a free port, and any later one the same. */
  async rendezvous() {
    const child = this.spawn<typeof rendezvousCommands>('rendezvous');
    this.#rendezvous = await child.run('start', this.#rendezvous);
    return child;
  }

  async caller(options: ClientKinoOptions = {}): Promise<Caller> {
    const child = this.spawn<typeof callerCommands>('caller');
    await child.run('start', { rendezvous: this.#rendezvous, ...options });
    return child;
  }

  /** Resolves once `caller` has had an answer from it. */
  async service(caller: Caller, settings: ServiceSettings = {}): Promise<Service> {
    const child = this.spawn<typeof serviceCommands>('service');
    const defaults = { rendezvous: this.#rendezvous, service: 'service' };
    await caller.run('meet', await child.run('start', { ...defaults, ...settings }));
    return child;
  }

  /** A rendezvous, a caller and a service. */
  async pair(settings?: ServiceSettings) {
    const rendezvous = await this.rendezvous();
    const caller = await this.caller();
    return { rendezvous, caller, service: await this.service(caller, settings) };
  }

  /** A caller and a service on Nest's TCP transport. */
  async tcpPair() {
    const service = this.spawn<typeof serviceCommands>('service');
    const caller = this.spawn<typeof callerCommands>('caller');
    await caller.run('startOnTcp', await service.run('startOnTcp'));
    return { caller, service };
  }

  sleep(durationMs: number): Promise<void> {
    return delay(durationMs, undefined, { signal: this.#closing.signal });
  }

  async until(condition: () => Promise<boolean>): Promise<void> {
    while (!(await condition())) await this.sleep(50);
  }

  /** Resolves to a figure once it is above zero and has not changed for a second. */
  async steady(read: () => Promise<number>): Promise<number> {
    for (let before; ; await this.sleep(1_000)) {
      const figure = await read();
      if (figure > 0 && figure === before) return figure;
      before = figure;
    }
  }

  /** Ends the processes so far, for a row that measures several set-ups. */
  async clear(): Promise<void> {
    await Promise.all(this.#children.splice(0).map((child) => child.stop('SIGKILL')));
    this.#rendezvous = '127.0.0.1:0';
  }

  close(): Promise<void> {
    this.#closing.abort();
    return this.clear();
  }

  spawn<Program extends Commands>(program: string, env?: NodeJS.ProcessEnv) {
    this.#closing.signal.throwIfAborted();
    const child = new Child<Program>(new URL(`programs/${program}.js`, import.meta.url), env);
    this.#children.push(child);
    return child;
  }
}
