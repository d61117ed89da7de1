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
