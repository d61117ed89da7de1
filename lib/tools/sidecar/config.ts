import { hasWildcards, inPartition, listenerRoute, quoted } from '../../core/message/route.js';
import { options, refuse, satisfying, text, type Check } from '../../core/runtime/checks.js';
import { parseSettings } from '../../core/runtime/json-input.js';
import { readText } from '../../core/runtime/text-input.js';
import { HANDLER_OPTION_CHECKS, type HandlerOptions } from '../../node/message-options.js';
import type { NodeOptions } from '../../node/options.js';
import { wantedBy } from '../messages/route-lookup.js';
import { hasVersion, typedRouteNamed } from '../messages/typed-names.js';

export const SECTIONS = ['handle', 'hear', 'durable'] as const;
export type Section = (typeof SECTIONS)[number];

const DEFAULT_CONCURRENCY = 16;

/** Where the app takes a route, and how. */
export type Endpoint = HandlerOptions & { readonly path: string };

/** What `--config` holds. The flags of the same names outrank it. */
export type Config = Partial<Record<Section, Record<string, Endpoint>>> &
  Partial<Record<'listen' | 'app' | 'appHealth', string>> &
  Pick<NodeOptions, (typeof NODE_KEYS)[number]> & { nodeListen?: string };

/** One line of the configuration, in the terms of a node. */
export interface Binding {
  readonly section: Section;
  /** Two, if its name could be a pattern's as well as a typed message's. */
  readonly routes: readonly string[];
  readonly path: string;
  readonly options: HandlerOptions & { readonly concurrency: number };
}

/** They go to the node as they are, which checks them. */
export const NODE_KEYS = [
  'service',
  'rendezvous',
  'advertise',
  'fastPath',
  'timeoutMs',
  'maxMessageBytes',
  'gracePeriodMs',
  'restartGraceMs',
] as const;

export const checkPath = satisfying<string>(
  'a path that starts with "/" and has no spaces, such as "/score"',
  (value) => typeof value === 'string' && /^\/[!-"$-~]*$/.test(value),
);

const { local: _, ...ENDPOINT_CHECKS } = HANDLER_OPTION_CHECKS;

const checkEndpoint: Check<Endpoint> = (value, name) => {
  if (typeof value === 'string') return { path: checkPath(value, name) };
  const { path, ...rest } = options({ ...ENDPOINT_CHECKS, path: checkPath })(value, name);
  return { ...rest, path: checkPath(path, `${name}.path`) };
};

const checkSection: Check<Record<string, Endpoint>> = (value, name) => {
  if (typeof value !== 'object' || value === null || Array.isArray(value))
    refuse(name, 'an object such as { "scoring.score": "/score" }', value);
  const entries = Object.entries(value);
  return Object.fromEntries(
    entries.map(([route, each]) => [route, checkEndpoint(each, `${name}.${route}`)]),
  );
};

const checkConfig = options({
  ...Object.fromEntries(NODE_KEYS.map((key) => [key, (value: unknown) => value])),
  ...Object.fromEntries(SECTIONS.map((section) => [section, checkSection])),
  listen: (value) => String(value),
  nodeListen: (value) => String(value),
  app: text,
  appHealth: checkPath,
});

export async function readConfig(path: string): Promise<Config> {
  const { value } = parseSettings({ name: path, text: await readText(path, path) });
  return checkConfig(value, path) as Config;
}

export function bindingsOf(config: Config): Binding[] {
  const bindings = SECTIONS.flatMap((section) =>
    Object.entries(config[section] ?? {}).map(([name, endpoint]) =>
      bindingOf(section, name.trim(), endpoint),
    ),
  );
  const seen = new Set<string>();
  for (const route of bindings.flatMap(({ routes }) => routes)) {
    if (seen.has(route)) throw new Error(`${quoted(route)} is given twice. A route has one path.`);
    seen.add(route);
  }
  return bindings;
}

function bindingOf(section: Section, given: string, { path, ...own }: Endpoint): Binding {
  if (own.durable && section !== 'durable')
    throw new Error(`"${given}" has the option "durable", so it belongs under "durable".`);
  const routes = routesNamed(given).map((route) => {
    const placed = inPartition(route, own.partition);
    return section !== 'handle' && hasWildcards(placed) ? listenerRoute(placed) : placed;
  });
  const implied = {
    handle: {},
    hear: { eventsOnly: true },
    durable: { durable: own.durable || true },
  };
  return {
    section,
    routes,
    path,
    options: { concurrency: DEFAULT_CONCURRENCY, ...own, ...implied[section] },
  };
}

/** No network can say what a handler's bare name means. So it takes both, and no sender is missed. */
function routesNamed(given: string): string[] {
  if (given === '') throw new Error('A route has no name.');
  const { name, mayBeTyped } = wantedBy(given, false, []);
  if (!mayBeTyped || hasWildcards(name)) return [name];
  return hasVersion(name) ? [typedRouteNamed(name)] : [name, typedRouteNamed(name)];
}
