import type { Command } from 'commander';
import { inPartition, routeName } from '../../core/message/route.js';
import { waitFor } from '../../core/runtime/wait.js';
import { FlowTrace } from '../inspect/flow-trace.js';
import type { Composed } from '../messages/replies.js';
import { withMessage } from './compose.js';
import { deliver, failureAmong } from './deliver.js';
import { addMessageCommand, type MessageFlags } from './message-flags.js';
import { formatMs, print, printJson, table } from './output.js';

/** A handler's report may come a little after the word that its message is finished. */
const REPORT_MS = 500;

const DESCRIPTIONS = {
  emit: 'send an event to one replica of each service that listens',
  broadcast: 'send an event to every handler on every node',
};

export function addEventCommands(program: Command): void {
  for (const distribution of ['emit', 'broadcast'] as const) {
    addMessageCommand(program, distribution, DESCRIPTIONS[distribution]).action(
      (pattern: string, payload: string | undefined, flags: MessageFlags) =>
        withMessage({ pattern, payload, flags, distribution }, (composed) =>
          publish(composed, distribution, flags),
        ),
    );
  }
}

/** A handler's failure is a dead letter on its own node. Only a trace brings it back here. */
async function publish(
  composed: Composed,
  distribution: 'emit' | 'broadcast',
  { json }: MessageFlags,
): Promise<void> {
  const { tool, message } = composed;
  const route = inPartition(message.route, message.options.partition);
  const flow = new FlowTrace(tool);
  await flow.prepare((offered) => offered === route);
  const sent = (): number => tool.stats().counters.sent;
  const sentBefore = sent();
  const traced = { ...composed, message: { ...message, trace: flow.trace } };
  const loss = await deliver(traced, distribution).catch((error: unknown) => error);
  await waitFor(tool.runtime.clock, REPORT_MS, () => {
    const ends = flow.tree().map(({ durationMs }) => durationMs);
    return ends.length >= sent() - sentBefore && !ends.includes(undefined);
  });

  const steps = flow.tree().toSorted((a, b) => a.node.localeCompare(b.node));
  if (json) {
    const handlers = steps.map(({ service, node, durationMs, error }) => ({
      service,
      node,
      durationMs,
      error,
    }));
    await printJson({ route: routeName(route), handlers });
  } else if (steps.length > 0) {
    const rows = steps.map(({ service, node, durationMs, error }) => [
      service || '-',
      node,
      formatMs(durationMs),
      error?.code ?? (durationMs === undefined ? 'unfinished' : 'handled'),
    ]);
    await print(table(['SERVICE', 'NODE', 'TIME', 'RESULT'], rows));
  }
  const failure = loss ?? failureAmong(steps);
  if (failure) throw failure;
}
