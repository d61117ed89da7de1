import { AsyncLocalStorage } from 'node:async_hooks';
import type { Log } from '../runtime/log.js';
import type { Metadata } from './call-options.js';

/** The node option `context`: it joins the metadata of messages to the app's own store. */
export interface ContextHooks {
  /** Called for each message that the node sends. A call's own `metadata` wins over the result. */
  outgoing?(): Metadata | undefined;
  /**
   * Called around each handler, with its guards, pipes and interceptors. It must call `run`, which
   * resolves when the handler has ended. A message without metadata gives an empty object.
   */
  incoming?(metadata: Metadata, run: () => Promise<void>): unknown;
}

/** What the calls of one run of a handler inherit. */
export interface Heritage {
  /** As JSON. */
  readonly metadata: string | undefined;
  readonly correlationId: string;
  isOver(): boolean;
}

/** One run of a handler. */
export interface HandlerRun {
  /** Starts it. `onEnd` is called when it has ended. */
  execute(onEnd?: () => void): void;
  /** Fails it, in place of `execute`. */
  fail(error: unknown): void;
  readonly log: Log;
}

/**
 * A handler may call through any client of its process, so all nodes share this. It is first used
 * for a message with metadata, since before Node 24 it slows every promise from then on.
 */
const current = new AsyncLocalStorage<Heritage>();

/** Holds the storage once it is in use. Until then a sender has nothing to look up. */
export const inheritance: { storage?: Pick<typeof current, 'getStore'> } = {};

/** Executes a run inside the app's `incoming`, and has the calls that it makes inherit `heritage`. */
export function enterContext(
  hooks: ContextHooks | undefined,
  heritage: Heritage,
  run: HandlerRun,
): void {
  const enter = hooks?.incoming
    ? () => void throughHook(hooks, heritage, run)
    : () => run.execute();
  if (heritage.metadata === undefined) return enter();
  inheritance.storage = current;
  current.run(heritage, enter);
}

async function throughHook(
  hooks: ContextHooks,
  heritage: Heritage,
  run: HandlerRun,
): Promise<void> {
  let ended: Promise<void> | undefined;
  // The hook may take its time, and the job may have been given up meanwhile.
  const once = (): Promise<void> =>
    (ended ??= new Promise((resolve) => (heritage.isOver() ? resolve() : run.execute(resolve))));
  try {
    await hooks.incoming!(JSON.parse(heritage.metadata ?? '{}'), once);
  } catch (error) {
    if (ended) run.log.contained('The "incoming" of the option "context"', error);
    else run.fail(error);
  }
}
