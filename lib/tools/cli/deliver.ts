import type { Distribution } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { quoted, routeName } from '../../core/message/route.js';
import type { Loss } from '../../core/router/fan-out.js';
import type { TracedStep } from '../inspect/flow-trace.js';
import type { Composed } from '../messages/replies.js';

/** Sends a one-way message, and waits until every copy is finished. Rejects if one is lost. */
export function deliver(
  { tool: { messenger, runtime }, message }: Composed,
  distribution: Distribution,
): Promise<void> {
  const { route, options } = message;
  const { timeoutMs = Infinity } = options;
  return new Promise((resolve, reject) => {
    // The timeout limits how long this command waits. As the message's deadline it would abort a
    // handler.
    const envelope = messenger.encode(message);
    let failure: KinoError | undefined;
    const finished = (): void => {
      timer.cancel();
      return failure ? reject(failure) : resolve();
    };
    const timer = runtime.clock.after(timeoutMs, () => {
      const reason = `${quoted(route)} was not finished within timeoutMs (${timeoutMs}).`;
      failure ??= new KinoError('TIMEOUT', reason, { route: routeName(route), mayHaveRun: true });
      finished();
    });
    const lost = ({ error }: Loss): void => void (failure ??= error);
    messenger.publish({ envelope, distribution, options, observer: { lost, finished } });
  });
}

/** The failure of the first of these steps that has one. */
export function failureAmong(steps: readonly TracedStep[]): KinoError | undefined {
  const { error, route, node } = steps.find((step) => step.error) ?? {};
  return (
    error &&
    new KinoError(error.code as KinoError['code'], error.message, { route, node, mayHaveRun: true })
  );
}
