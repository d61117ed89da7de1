import type { Log } from '../runtime/log.js';
import type { Metadata } from './call-options.js';

/** The node option `context`: it joins the metadata of messages to the app's own store. */
export interface ContextHooks {
  /**
   * Called for each message that the node sends, unless the call has a `parent`. A call's own
   * `metadata` wins over the result.
   */
  outgoing?(): Metadata | undefined;
  /**
   * Called around each handler, with its guards, pipes and interceptors. It must call `run`, which
   * resolves when the handler has ended. A message without metadata gives an empty object.
   */
  incoming?(metadata: Metadata, run: () => Promise<void>): unknown;
}

/** One run of a handler. */
export interface ContextRun {
  /** Its message's metadata, as JSON. */
  readonly metadata: string | undefined;
  /** Starts it. `onEnd` is called when it has ended. */
  execute(onEnd: () => void): void;
  /** Fails it, in place of `execute`. */
  fail(error: unknown): void;
  readonly log: Log;
}

/** Executes a run inside the app's `incoming`. */
export async function enterContext(hooks: ContextHooks, run: ContextRun): Promise<void> {
  let ended: Promise<void> | undefined;
  const once = (): Promise<void> => (ended ??= new Promise(run.execute));
  try {
    await hooks.incoming!(JSON.parse(run.metadata ?? '{}'), once);
  } catch (error) {
    if (ended) run.log.contained('The "incoming" of the option "context"', error);
    else run.fail(error);
  }
}
