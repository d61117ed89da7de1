import type { Command } from 'commander';
import { isListenerRoute, isTypedRoute, routeName } from '../../core/message/route.js';
import { Trait, type Offer } from '../../core/rendezvous/offer.js';
import type { NodeApi } from '../../node/node-api.js';
import { listedNodes } from '../inspect/survey.js';
import { print, printJson, table } from './output.js';
import { addToolCommand, inspecting, type ToolFlags } from './session.js';

type Flags = ToolFlags & { service?: string };

interface RouteInfo {
  readonly route: string;
  readonly kind: 'message' | 'event' | 'typed' | 'tap';
  readonly service: string;
  readonly nodes: string[];
}

export function addNodesCommand(program: Command): void {
  addToolCommand(program, 'nodes', 'list the nodes of the network')
    .option('--service <name>', 'only this service')
    .action((flags: Flags) =>
      inspecting(flags, async (tool) => {
        const nodes = listedNodes(tool).filter(
          ({ service }) => (flags.service ?? service) === service,
        );
        if (flags.json) return await printJson(nodes);
        if (nodes.length === 0) return await print([`No nodes${scopeOf(flags)}.`]);
        const rows = nodes.map(({ id, service = '-', address, routes, via }) => [
          service,
          id,
          via ? `via ${via}` : address,
          routes.length,
        ]);
        await print(table(['SERVICE', 'NODE', 'ADDRESS', 'ROUTES'], rows));
      }),
    );
}

export function addRoutesCommand(program: Command): void {
  addToolCommand(program, 'routes', 'list the routes, and who handles them')
    .option('--service <name>', 'only this service')
    .action((flags: Flags) =>
      inspecting(flags, async (tool) => {
        const routes = routesOf(tool).filter(
          ({ service }) => (flags.service ?? service) === service,
        );
        if (flags.json) return await printJson(routes);
        if (routes.length === 0) return await print([`No routes${scopeOf(flags)}.`]);
        const rows = routes.map(({ route, kind, service, nodes }) => [
          route,
          kind,
          service || '-',
          nodes.length,
        ]);
        await print(table(['ROUTE', 'KIND', 'SERVICE', 'REPLICAS'], rows));
      }),
    );
}

function scopeOf({ service }: Flags): string {
  return service === undefined ? '' : ` in "${service}"`;
}

function routesOf(tool: NodeApi): RouteInfo[] {
  const routes = new Map<string, RouteInfo>();
  for (const { id, service, offers } of tool.router.directory.others()) {
    for (const [route, offer] of offers) {
      const key = `${service}\n${route}`;
      const info = routes.get(key) ?? {
        route: routeName(route),
        kind: kindOf(route, offer),
        service,
        nodes: [],
      };
      if (!info.nodes.includes(id)) info.nodes.push(id);
      routes.set(key, info);
    }
  }
  return [...routes.values()].toSorted(
    (a, b) => a.route.localeCompare(b.route) || a.service.localeCompare(b.service),
  );
}

function kindOf(route: string, { traits }: Offer): RouteInfo['kind'] {
  if (isListenerRoute(route)) return 'tap';
  if (isTypedRoute(route)) return 'typed';
  return traits & Trait.Answers ? 'message' : 'event';
}
