import { Option, type Command } from 'commander';
import type { NodeReport } from '../../core/monitoring/reports.js';
import { describeError } from '../../core/runtime/log.js';
import type { NodeApi } from '../../node/node-api.js';
import type { NodeInfo } from '../../node/stats.js';
import { linkGroups, type LinkGroup } from '../inspect/link-groups.js';
import { probeRendezvous, type Probe } from '../inspect/rendezvous-probe.js';
import {
  declinesInquiries,
  listedNodes,
  problemWith,
  reportOf,
  SHUTTING_DOWN,
} from '../inspect/survey.js';
import { judgeAccessFile, judgeRefusals } from './access-findings.js';
import { parseDuration } from '../duration.js';
import type { Finding } from './finding.js';
import { toolNode } from './join.js';
import { counted, print, printJson } from './output.js';
import { remedyForNode, remedyForRendezvous } from './remedies.js';
import { judgeMissingHandlers, judgeParked, judgeRivals } from './route-findings.js';
import { addToolCommand, enter, requireInspect, type ToolFlags } from './session.js';

/** A service that has left within this time is reported. */
const LATELY_MS = 600_000;

type Flags = ToolFlags & { timeout: number };

export function addDoctorCommand(program: Command): void {
  addToolCommand(
    program,
    'doctor',
    'check the rendezvous, the secret, the access file, the address of each node, its links, bridges, and the routes',
  )
    .addOption(
      new Option('-t, --timeout <time>', 'how long each address has to answer')
        .argParser(parseDuration)
        .default(3_000, '3s'),
    )
    .action(async (flags: Flags) => {
      const tool = await toolNode(flags, { restartGraceMs: LATELY_MS });
      const checks = await examine(tool, flags.timeout).finally(() => tool.halt());
      const failures = checks.filter(({ status }) => status === 'fail');
      await (flags.json
        ? printJson({ ok: failures.length === 0, checks })
        : print(checks.flatMap(linesOf)));
      if (failures[0])
        throw new Error(`${counted(failures.length, 'check')} failed. ${failures[0].message}`);
    });
}

async function examine(tool: NodeApi, timeoutMs: number): Promise<Finding[]> {
  const probes = await probeRendezvous(tool, timeoutMs);
  const hasLeader = probes.some(({ welcome }) => welcome?.isLeader);
  const findings = [
    ...probes.map((probe) => judgeRendezvous(probe, hasLeader)),
    ...judgeCluster(probes),
  ];
  if (!probes.some(({ welcome }) => welcome)) return findings;
  const secret = tool.settings.secret
    ? 'The secret matches.'
    : 'No secret is set, and the rendezvous needs none.';
  findings.push({ check: 'secret', status: 'ok', message: secret }, ...judgeAccessFile(probes));
  try {
    await enter(tool);
    requireInspect(tool);
  } catch (error) {
    const remedy =
      hasLeader || tool.router.access.exclusion
        ? 'Put that right and run this again: no node has been checked.'
        : 'The cluster has no leader. Start its members that are down, and check that they reach each other.';
    return [...findings, { check: 'join', status: 'fail', message: describeError(error), remedy }];
  }
  const nodes = listedNodes(tool).filter(({ via }) => !via);
  if (nodes.length === 0) {
    const remedy = 'Check that the services run, with this rendezvous and this secret.';
    findings.push({ check: 'node', status: 'warn', message: 'No node has joined.', remedy });
  }
  const reports: NodeReport[] = [];
  return [
    ...findings,
    ...(await Promise.all(nodes.map((node) => judgeNode(tool, node, timeoutMs, reports)))).flat(),
    ...judgeRivals(tool),
    ...judgeMissingHandlers(tool, reports),
    ...judgeParked(reports),
    ...judgeRefusals(tool, reports),
  ];
}

/** A member names its leader first, and its list after that. */
function judgeCluster(probes: readonly Probe[]): Finding[] {
  const welcomes = probes.flatMap(({ welcome }) => (welcome?.isClustered ? welcome : []));
  const leaders = new Set(
    welcomes.flatMap(({ isLeader, members }) => (isLeader ? members[0]! : [])),
  );
  if (leaders.size <= 1) return [];
  return [
    {
      check: 'rendezvous',
      status: 'fail',
      message: `${[...leaders].join(' and ')} each lead, so the network is split.`,
      remedy: 'Give every member the same --cluster. Stop them all before you start any.',
    },
  ];
}

function judgeRendezvous({ address, welcome, problem }: Probe, hasLeader: boolean): Finding {
  if (welcome) {
    const part = welcome.isLeader ? 'leads' : hasLeader ? 'follows' : 'has no leader';
    const role = welcome.isClustered ? `, and ${part}` : '';
    return {
      check: 'rendezvous',
      status: 'ok',
      message: `The rendezvous at ${address} answers${role}.`,
    };
  }
  return {
    check: /credential|key/.test(problem)
      ? 'access'
      : problem.includes('secret')
        ? 'secret'
        : 'rendezvous',
    status: 'fail',
    message: `Cannot reach the rendezvous at ${address}: ${problem}.`,
    remedy: remedyForRendezvous(problem),
  };
}

/** It adds the node's report to `reports`. */
async function judgeNode(
  tool: NodeApi,
  node: NodeInfo,
  timeoutMs: number,
  reports: NodeReport[],
): Promise<Finding[]> {
  const where = `${node.id} at ${node.address}`;
  try {
    const report = await reportOf(tool, node.id, timeoutMs);
    const { stats, bridgeOutage } = report;
    reports.push(report);
    return [
      { check: 'node', status: 'ok', message: `${where} answers.` },
      ...(bridgeOutage === undefined ? [] : [judgeBridge(node, bridgeOutage)]),
      ...linkGroups(stats, listedNodes(tool)).map((group) => judgeLinks(node, group)),
    ];
  } catch (error) {
    if (declinesInquiries(tool, node))
      return [{ check: 'node', status: 'ok', message: `${where} answers, and gives no reports.` }];
    const problem = problemWith(tool, node, error);
    if (problem === SHUTTING_DOWN || !tool.router.directory.has(node.id)) {
      return [{ check: 'node', status: 'warn', message: `${where} is leaving the network.` }];
    }
    const remedy = remedyForNode(node.address, problem);
    return [
      { check: 'node', status: 'fail', message: `Cannot reach ${where}: ${problem}.`, remedy },
    ];
  }
}

function judgeBridge({ id }: NodeInfo, outage: string): Finding {
  return {
    check: 'bridge',
    status: 'fail',
    message: `The bridge ${id} is cut off from its other network. ${outage}`,
    remedy:
      'Check that this rendezvous runs, and that the bridge has its address and its secret. "kino doctor" on the bridge\'s host, with those settings, says more.',
  };
}

/** At worst a warning, since a link on ZeroMQ is only slower. */
function judgeLinks({ id }: NodeInfo, { path, problem, peers }: LinkGroup): Finding {
  const links = `${id} talks to ${peers.join(', ')}`;
  if (path === 'direct') {
    return { check: 'link', status: 'ok', message: `${links} on the fast path.` };
  }
  const message = `${links} on ZeroMQ: ${problem ?? 'there is little traffic, or "fastPath" is off'}.`;
  if (!problem?.startsWith('its port')) return { check: 'link', status: 'ok', message };
  const remedy =
    'Calls work, but more slowly. Give "fastPath" a port that is free and that peers can reach, or set it to false.';
  return { check: 'link', status: 'warn', message, remedy };
}

function linesOf({ status, message, remedy }: Finding): string[] {
  const mark = status === 'ok' ? status : status.toUpperCase();
  return [mark.padEnd(6) + message, ...(remedy ? [`      ${remedy}`] : [])];
}
