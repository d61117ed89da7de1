import { Option, type Command } from 'commander';
import type { Distribution } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import { routeOfClass } from '../../core/message/message-class.js';
import { inPartition, isTypedRoute, routeName } from '../../core/message/route.js';
import { waitFor } from '../../core/runtime/wait.js';
import { everyStep, FlowTrace, type TracedStep } from '../inspect/flow-trace.js';
import type { Composed } from '../messages/replies.js';
import { withMessage } from './compose.js';
import { deliver, failureAmong } from './deliver.js';
import { addMessageCommand, expectOption, type MessageFlags } from './message-flags.js';
import { print, printJson } from './output.js';
import { requestEach, type Answer } from '../messages/replies.js';
import { requireInspect } from './session.js';
import { traceLines } from './trace-view.js';

type Flags = MessageFlags & { oneWay?: boolean; emit?: boolean; broadcast?: boolean };

const MAX_REPLIES = 100;

export function addTraceCommand(program: Command): void {
  addMessageCommand(program, 'trace', 'send one message, and print its flow as a tree')
    .addOption(expectOption().conflicts(['oneWay', 'emit', 'broadcast']))
    .addOption(
      new Option('--one-way', 'to one handler, with no reply').conflicts(['emit', 'broadcast']),
    )
    .addOption(new Option('--emit', 'as an event').conflicts('broadcast'))
    .option('--broadcast', 'as a broadcast')
    .action((pattern: string, payload: string | undefined, flags: Flags) => {
      const distribution = flags.emit ? 'emit' : flags.broadcast ? 'broadcast' : 'unicast';
      return withMessage({ pattern, payload, flags, distribution }, (composed) =>
        trace(composed, distribution, flags),
      );
    });
}

async function trace(composed: Composed, distribution: Distribution, flags: Flags): Promise<void> {
  const { tool, message, expect } = composed;
  requireInspect(tool);
  const route = inPartition(message.route, message.options.partition);
  const flow = new FlowTrace(tool, expect.map(routeOfClass));
  await flow.prepare((offered) => offered === route || isTypedRoute(offered));

  const traced = { ...composed, message: { ...message, trace: flow.trace } };
  const replies: Answer[] = [];
  let replyCount = 0;
  const take = (answer: Answer): void => {
    if (replyCount++ < MAX_REPLIES) replies.push(answer);
  };
  const isRequest = distribution === 'unicast' && !flags.oneWay;
  let outcome: { error?: unknown } | undefined;
  void (isRequest ? requestEach(traced, take) : deliver(traced, distribution)).then(
    () => (outcome = {}),
    (error: unknown) => (outcome = { error }),
  );
  // A user who interrupts the command still gets the trace so far, which shows where the flow is
  // stuck.
  let isInterrupted = false;
  const interrupt = (): void => void (isInterrupted = true);
  process.once('SIGINT', interrupt);
  const isOver = await waitFor(
    tool.runtime.clock,
    flags.timeout,
    () => isInterrupted || (outcome !== undefined && flow.isOver),
  );
  process.off('SIGINT', interrupt);

  const result = { route: routeName(route), steps: flow.tree(), replies, replyCount };
  await (flags.json ? printJson(result) : print(traceLines(result)));
  const steps = everyStep(result.steps);
  const failure = outcome?.error ?? failureAmong(steps);
  if (failure) throw failure;
  const facts = { route: result.route, mayHaveRun: true };
  if (isInterrupted) throw new KinoError('CANCELLED', 'Interrupted before the flow ended.', facts);
  const isUnfinished = outcome === undefined || steps.some(isUnderWay);
  if (!isOver && isUnfinished) {
    throw new KinoError(
      'TIMEOUT',
      `The flow did not end within timeoutMs (${flags.timeout}).`,
      facts,
    );
  }
  checkEnds(steps);
}

function isUnderWay({ durationMs, outputs }: TracedStep): boolean {
  return durationMs === undefined || outputs.some(({ fate }) => fate === 'waiting');
}

function checkEnds(steps: readonly TracedStep[]): void {
  for (const { route, node, durationMs, outputs } of steps) {
    if (durationMs === undefined) {
      const message = `Lost ${node} before it finished "${route}".`;
      throw new KinoError('PEER_LOST', message, { route, node, mayHaveRun: true });
    }
    const untaken = outputs.find(({ fate }) => fate === 'untaken')?.route;
    if (untaken === undefined) continue;
    const message = `No step took "${untaken}". If it is the flow's answer, add --expect ${untaken}.`;
    throw new KinoError('NO_ROUTE', message, { route: untaken, node, mayHaveRun: true });
  }
}
