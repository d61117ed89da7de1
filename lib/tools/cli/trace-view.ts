import type { TracedStep } from '../inspect/flow-trace.js';
import { toJsonText } from '../messages/json-output.js';
import { formatMs, table } from './output.js';
import type { Answer } from '../messages/replies.js';

export interface TraceResult {
  readonly route: string;
  readonly steps: readonly TracedStep[];
  /** The first ones, of `replyCount`. */
  readonly replies: readonly Answer[];
  readonly replyCount: number;
}

const FATES = {
  expected: 'to the caller',
  waiting: 'NOT STARTED: its handler is blocked or out of reach',
  untaken: 'NOT TAKEN by any step',
};
const SHOWN_REPLIES = 10;

export function traceLines({ route, steps, replies, replyCount }: TraceResult): string[] {
  const rows = steps.flatMap((step) => rowsOf(step, '', ''));
  const shown = replies
    .slice(0, SHOWN_REPLIES)
    .map(({ type, value }) => `Reply${type ? ` ${type}` : ''}: ${toJsonText(value)}`);
  return [
    ...(rows.length > 0
      ? table(['STEP', 'NODE', 'START', 'TIME', 'RESULT'], rows)
      : [`No node reported a step of "${route}".`]),
    ...(shown.length > 0 ? ['', ...shown] : []),
    ...(replyCount > shown.length ? [`... and ${replyCount - shown.length} more`] : []),
  ];
}

/** `branch` goes before the step's own line, and `indent` before those of what follows it. */
function rowsOf(step: TracedStep, branch: string, indent: string): string[][] {
  const { route, node, atMs, durationMs, error, steps, outputs } = step;
  const result = error
    ? `FAILED: ${error.code}: ${error.message}`
    : durationMs === undefined
      ? 'UNFINISHED'
      : 'ok';
  const children = [...steps, ...outputs];
  return [
    [branch + route, node, formatMs(atMs), formatMs(durationMs), result],
    ...children.flatMap((child, index) => {
      const [fork, stem] = index === children.length - 1 ? ['└─ ', '   '] : ['├─ ', '│  '];
      return 'fate' in child
        ? [[indent + fork + child.route, '-', '-', '-', FATES[child.fate]]]
        : rowsOf(child, indent + fork, indent + stem);
    }),
  ];
}
