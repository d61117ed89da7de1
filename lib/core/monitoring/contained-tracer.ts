import { INSPECTION, routeName } from '../message/route.js';
import type { Log } from '../runtime/log.js';
import type { HandlingSpan, Observed, SendObserver, Span, Tracer } from './telemetry.js';

const WHAT = 'The telemetry';

/** Wraps an app's tracer, so that whatever it throws is logged, and the message goes on untraced. */
export function containedTracer(tracer: Tracer, log: Log): Tracer {
  const contained = (span: Span | undefined, inherited?: string): Span => ({
    trace: log.contain(WHAT, () => span?.trace) ?? inherited,
    end: (error) => log.contain(WHAT, () => span?.end(error)),
  });
  return {
    sending: (route, kind, parent) =>
      contained(log.contain(WHAT, () => tracer.sending(route, kind, parent))),
    handling(handling): HandlingSpan {
      const span = log.contain(WHAT, () => tracer.handling(handling));
      const within = (run: () => void): void => {
        let hasRun = false;
        const runOnce = (): void => {
          if (hasRun) return;
          hasRun = true;
          run();
        };
        log.contain(WHAT, () => span?.within(runOnce));
        runOnce();
      };
      return { ...contained(span, handling.trace), within };
    },
    close: () => log.contain(WHAT, () => tracer.close()),
  };
}

/** Wraps the telemetry's listener in the same way. What a node sends to the tools is left out. */
export function sendObserverOf(
  listener: Parameters<Observed['onSend']>[0],
  log: Log,
): SendObserver {
  return ({ route }, kind) => {
    if (route !== INSPECTION) log.contain(WHAT, () => listener(routeName(route), kind));
  };
}
