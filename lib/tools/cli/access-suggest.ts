import { entryIn, serviceName } from '../../core/access/policy-document.js';
import { MAX_TALLIES, type Need } from '../../core/access/refusal-log.js';
import type { NodeReport } from '../../core/monitoring/reports.js';
import { describeError } from '../../core/runtime/log.js';
import type { NodeApi } from '../../node/node-api.js';
import { missingRights } from '../inspect/needs.js';
import { refusalsIn } from '../inspect/refusals.js';
import { listedNodes, problemWith, reportOf, TOOL_SERVICE } from '../inspect/survey.js';
import { editPolicyFile, type Edit } from './access-file.js';
import type { JoinFlags } from './join.js';
import { counted, print, remark } from './output.js';
import { inspecting } from './session.js';

export interface SuggestFlags extends JoinFlags {
  access: string;
  write?: boolean;
}

const ANSWER_MS = 5_000;

/** Prints the missing rules as JSON, in the form of the access file. All else goes to standard error. */
export function suggest(flags: SuggestFlags): Promise<void> {
  return inspecting(flags, async (tool) => {
    const { access, directory } = tool.router;
    if (!access.policy)
      throw new Error(
        'The rendezvous has no access file. Run "kino access init --audit", and start it with --access.',
      );
    const needs = missingRights(
      access.policy,
      directory.others(),
      refusalsIn(await reportsOf(tool)),
    ).filter(isListable);
    await print(JSON.stringify({ services: rulesOf(needs) }, undefined, 2).split('\n'));
    if (needs.length === 0) return remark('The network has used no right that it lacks.');
    const guesses = needs
      .filter(({ isGuess }) => isGuess)
      .map(({ service, subject }) => `${subject} in "${service}"`);
    if (guesses.length > 0)
      remark(
        `These handlers have had no message, so "handle" is a guess. One that is for an event needs "hear": ${guesses.join(', ')}.`,
      );
    if (!flags.write)
      return remark(
        `Read these ${counted(needs.length, 'rule')}. "--write" adds them to ${flags.access}.`,
      );
    await editPolicyFile(flags.access, (document) =>
      needs.toReversed().flatMap(({ service, right, subject }): Edit | Edit[] => {
        const path = ['services', service, right];
        const entry = entryIn(document, service);
        if (right === 'inspect') return entry?.inspect ? [] : { path, set: true };
        return entry?.[right].includes(subject) ? [] : { path, add: subject };
      }),
    );
    remark(`${flags.access} has them now. Read them before you commit it.`);
  });
}

/** It also says which nodes are not ready for the mode "enforce", and what the rules may have missed. */
async function reportsOf(tool: NodeApi): Promise<NodeReport[]> {
  const { access, directory } = tool.router;
  const nodes = listedNodes(tool).filter(({ via }) => !via);
  const reports = nodes.map(async (node) => {
    const { id, service = '' } = node;
    const problem = access.policy!.problemWith({ id, service }, directory.get(id)?.nodes[0]?.key);
    if (problem) remark(`The mode "enforce" would shut out ${id}, since ${problem}.`);
    try {
      const report = await reportOf(tool, id, ANSWER_MS);
      if (!report.refusals)
        remark(`${id} is too old to count what it uses. Upgrade nestjs-kino there.`);
      else if (report.refusals.length >= MAX_TALLIES)
        remark(
          `${id} has used more routes than it can count. Allow some by a prefix, and run this again.`,
        );
      return report;
    } catch (error) {
      process.exitCode = 1;
      remark(`What only ${id} has seen is missing: ${problemWith(tool, node, error)}.`);
      return [];
    }
  });
  return (await Promise.all(reports)).flat();
}

/** A node without a name, such as a tool, gets one with its credential. */
function isListable({ service }: Need): boolean {
  if (service === '' || service === TOOL_SERVICE) return false;
  try {
    return serviceName(service, 'service') === service;
  } catch (error) {
    remark(`The access file cannot list this service: ${describeError(error)}`);
    return false;
  }
}

function rulesOf(needs: readonly Need[]): object {
  const services = new Map<string, Record<string, string[] | true>>();
  for (const { service, right, subject } of needs) {
    const rules = services.get(service) ?? {};
    rules[right] = right === 'inspect' || [
      ...((rules[right] as string[] | undefined) ?? []),
      subject,
    ];
    services.set(service, rules);
  }
  return Object.fromEntries(services);
}
