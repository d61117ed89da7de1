import { Option, type Command } from 'commander';
import { KinoError } from '../../core/message/kino-error.js';
import { describeError } from '../../core/runtime/log.js';
import { waitFor } from '../../core/runtime/wait.js';
import type { NodeApi } from '../../node/node-api.js';
import type { NodeOptions } from '../../node/options.js';
import { probeRendezvous, type Probe } from '../inspect/rendezvous-probe.js';
import { addJoinOptions, toolNode, type JoinFlags } from './join.js';
import type { OutputFlags } from './output.js';
import { remedyForRendezvous } from './remedies.js';

export type ToolFlags = JoinFlags & OutputFlags;

const PROBE_MS = 1_000;
/** Time for a cluster to elect a leader, and for a new rendezvous to hear from every node. */
const JOIN_MS = 8_000;

/** A command that joins the network. */
export function addToolCommand(program: Command, name: string, description: string): Command {
  const command = addJoinOptions(program.command(name).description(description));
  return command.addOption(new Option('--json', 'print JSON, for scripts'));
}

/** Runs `use` with a node that has a complete directory, and then closes the node. */
export async function withNetwork(
  flags: JoinFlags,
  use: (tool: NodeApi) => Promise<void>,
  options: NodeOptions = {},
): Promise<void> {
  const tool = await toolNode(flags, options);
  try {
    await enter(tool);
    await use(tool);
  } finally {
    await tool.halt();
  }
}

/** As `withNetwork`, for a command that looks into the network. */
export function inspecting(flags: JoinFlags, use: (tool: NodeApi) => Promise<void>): Promise<void> {
  return withNetwork(flags, (tool) => {
    requireInspect(tool);
    return use(tool);
  });
}

export function requireInspect({ router: { access } }: NodeApi): void {
  const refusal = access.enforces && access.require(access.service, 'inspect');
  if (refusal) throw refusal;
}

/** An app outlasts a rendezvous that is down. A command has someone waiting, and says so. */
export async function enter(tool: NodeApi): Promise<void> {
  const { router } = tool;
  const { clock } = tool.runtime;
  await tool.start().catch((cause) => {
    const message = describeError(cause)
      .replace(
        'Set "secret", or "insecure: true"',
        'Set KINO_SECRET or --secret-file, or pass --insecure',
      )
      .replace('without a "secret"', 'without a secret');
    throw new Error(message, { cause });
  });
  const { exclusion } = router.access;
  if (exclusion) throw new KinoError('FORBIDDEN', `${exclusion} ${remedyForRendezvous(exclusion)}`);
  if (!router.directory.hasNews) {
    const probes = await probeRendezvous(tool, PROBE_MS);
    if (!router.directory.hasNews && !probes.some(({ welcome }) => welcome))
      throw unreachable(probes);
  }
  if (await waitFor(clock, JOIN_MS, () => router.directory.isComplete)) return;
  throw new KinoError(
    'UNAVAILABLE',
    router.directory.outage ?? 'The rendezvous has not listed its nodes.',
  );
}

function unreachable(probes: readonly Probe[]): KinoError {
  const causes = probes.map(({ address, problem }) => `at ${address}: ${problem}`).join('; nor ');
  const remedies = new Set(probes.map(({ problem = '' }) => remedyForRendezvous(problem)));
  return new KinoError(
    'UNAVAILABLE',
    `Cannot reach the rendezvous ${causes}. ${[...remedies].join(' ')}`,
  );
}
