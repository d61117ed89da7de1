import type { Handler } from '../../core/actors/handler.js';
import { KinoNode } from '../../node/kino-node.js';
import type { HandlerOptions } from '../../node/message-options.js';
import { settingsOf, type NodeOptions } from '../../node/options.js';
import type { KinoContext } from '../nest/kino-context.js';
import { nestRuntime } from '../nest/options.js';
import { stubHandlers } from './stub-handler.js';
import { STUB } from './test-access.js';

export interface StubOptions extends HandlerOptions {
  /** The service that it stands for. Default: `stub`. */
  service?: string;
}

export type StubFunction = (data: never, context: KinoContext) => unknown;

interface StubService {
  readonly node: KinoNode;
  /** By route. */
  readonly handlers: Map<string, Handler[]>;
}

/** The services that a test stands in for: a node for each, started by its first stub. */
export class Stubs {
  readonly #services = new Map<string, StubService>();

  constructor(private readonly optionsOf: (service: string) => NodeOptions) {}

  /** Resolves to a function that removes the stub. */
  async add(
    what: unknown,
    handle: StubFunction,
    { service = STUB, ...options }: StubOptions,
  ): Promise<() => Promise<void>> {
    const { node, handlers } = this.#service(service);
    const added = stubHandlers(node, what, handle, options);
    const { route } = added[0]!;
    // Its runs are not waited for: a stub that never answers is how tests provoke a timeout.
    const withdraw = (): void => {
      if (handlers.has(route)) void node.removeHandlers(handlers.get(route)!);
      handlers.delete(route);
    };
    withdraw();
    handlers.set(route, added);
    node.addHandlers(added);
    await node.announce();
    return async () => {
      if (handlers.get(route) === added) withdraw();
      await node.announce();
    };
  }

  #service(name: string): StubService {
    const known = this.#services.get(name);
    if (known && !known.node.isClosing) return known;
    const node = new KinoNode(settingsOf(this.optionsOf(name)), nestRuntime({ isQuiet: true }));
    const fresh = { node, handlers: new Map() };
    this.#services.set(name, fresh);
    return fresh;
  }
}
