import { AsyncLocalStorage } from 'node:async_hooks';
import type { Telemetry } from '../../core/monitoring/telemetry.js';

/**
 * The telemetry of a thread, which has no SDK. It records nothing, but gives the calls that a
 * handler makes the trace of its message, so that they continue the span on the main thread.
 */
export const traceCarrier: Telemetry = {
  attach() {
    const current = new AsyncLocalStorage<string | undefined>();
    return {
      sending: (_route, _kind, parent) => ({
        trace: parent ? parent.trace : current.getStore(),
        end() {},
      }),
      handling: ({ trace }) => ({ trace, within: (run) => current.run(trace, run), end() {} }),
      close() {},
    };
  },
};
