import { explain } from '../../core/access/refusal-log.js';
import type { NodeReport } from '../../core/monitoring/reports.js';
import type { NodeApi } from '../../node/node-api.js';
import { missingRights } from '../inspect/needs.js';
import { refusalsIn } from '../inspect/refusals.js';
import type { Probe } from '../inspect/rendezvous-probe.js';
import { TOOL_SERVICE } from '../inspect/survey.js';
import type { Finding } from './finding.js';
import { counted, formatMs } from './output.js';

const MAX_LINES = 20;
const SUGGEST = '"kino access suggest" prints the rules that are missing.';

const warn = (message: string, remedy?: string): Finding => ({
  check: 'access',
  status: 'warn',
  message,
  remedy,
});

/** How the access file stands at each rendezvous. */
export function judgeAccessFile(probes: readonly Probe[]): Finding[] {
  const isUsed = probes.some(({ welcome }) => welcome?.access);
  return probes.flatMap(({ address, welcome }): Finding[] => {
    if (!isUsed || !welcome) return [];
    const where = `The rendezvous at ${address}`;
    if (!welcome.access)
      return [warn(`${where} has no access file.`, 'Start it with --access, as the others are.')];
    const { serial, mode, fileProblem, refused = [] } = welcome.access;
    const state: Finding =
      mode === 'enforce'
        ? {
            check: 'access',
            status: 'ok',
            message: `${where} enforces the policy with serial ${serial}.`,
          }
        : warn(
            `${where} only audits the policy with serial ${serial}, and so refuses nothing.`,
            `${SUGGEST} Then run "kino access enforce".`,
          );
    const problem: Finding[] = fileProblem
      ? [
          {
            check: 'access',
            status: 'fail',
            message: `${where} has refused its access file. ${fileProblem}`,
          },
        ]
      : [];
    return [state, ...problem, ...refused.map((line) => warn(`${where}: ${line}`))];
  });
}

/** What the nodes have refused, and what they offer without the right. */
export function judgeRefusals(
  { router: { access, directory } }: NodeApi,
  reports: readonly NodeReport[],
): Finding[] {
  const { policy } = access;
  if (!policy) return [];
  const unproven = reports.flatMap(({ stats }) => {
    const problem = policy.problemWith(
      { id: stats.node, service: access.serviceOf(stats.node) },
      stats.access?.key,
    );
    if (problem) return `The mode "enforce" would shut out ${stats.node}, since ${problem}.`;
    const { serial } = stats.access!;
    return serial < policy.serial
      ? `${stats.node} still has the policy with serial ${serial}.`
      : [];
  });
  // In an audit, a tool without a credential would warn of itself.
  const refusals = refusalsIn(reports).filter(({ service }) => service !== TOOL_SERVICE);
  const refused = refusals.map(({ reason, times, agoMs, isEnforced }) => {
    const when = `${counted(times, 'time')}, last ${formatMs(agoMs)} ago`;
    return `${isEnforced ? 'Refused' : 'Would refuse'} ${when}: ${reason}`;
  });
  const offered = missingRights(policy, directory.others(), refusals)
    .map(explain)
    .filter((line) => !refusals.some(({ reason }) => reason === line))
    .map((line) => `A handler lacks its right: ${line}`);
  const hasOperator = Object.values(policy.document.services).some(({ inspect }) => inspect);
  const locked = hasOperator
    ? []
    : ['No service has "inspect", so in the mode "enforce" nobody could use the tools.'];
  const lines = [...locked, ...unproven, ...refused, ...offered];
  const more =
    lines.length > MAX_LINES ? [warn(`There are ${lines.length - MAX_LINES} more.`, SUGGEST)] : [];
  return [...lines.slice(0, MAX_LINES).map((line) => warn(line)), ...more];
}
