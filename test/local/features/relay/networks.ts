import type { Type } from '@nestjs/common';
import { KinoBridge, KinoBridgeModule } from 'nestjs-kino';
import type { BridgeSideOptions, KinoBridgeOptions, KinoOptions } from 'nestjs-kino';
import { afterAll, beforeAll } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { compile, startApp, startRendezvous, type App } from '../../../support/cluster.js';
import { until } from '../../../support/waiting.js';

/** A network with a rendezvous and a secret of its own, and apps that last for one test. */
export function useNetwork(name: string) {
  const secret = `the secret of ${name}`;
  let rendezvous: Awaited<ReturnType<typeof startRendezvous>>;
  beforeAll(async () => void (rendezvous = await startRendezvous({ secret })));
  afterAll(() => rendezvous.close());

  const side = (options: KinoOptions = {}): BridgeSideOptions => ({
    rendezvous: rendezvous.address,
    secret,
    gracePeriodMs: 0,
    restartGraceMs: 0,
    ...options,
  });
  const app = async (service: string, controllers: Type[] = [], options: KinoOptions = {}) =>
    closeLater(await startApp({ controllers, options: side({ service, ...options }) }));
  return { side, app };
}

export type Network = ReturnType<typeof useNetwork>;

/** One app with a bridge for each of the options. `id` is the first one's, among its callers. */
export async function startBridges(...bridges: KinoBridgeOptions[]) {
  const imports = bridges.map((options) => KinoBridgeModule.forRoot(options));
  const module = await compile({ imports });
  await module.init();
  const bridge = module.select(imports[0]!).get(KinoBridge, { strict: true });
  return closeLater({ bridge, id: bridge.stats().to.node, close: () => module.close() });
}

export function startBridge(from: Network, to: Network, routes: unknown[], options?: KinoOptions) {
  return startBridges({ from: from.side(options), to: to.side(options), routes });
}

/** Waits until `app` lists these nodes, each with some route. */
export function hearsOf({ client }: App, ...others: { id: string }[]) {
  return until(() => {
    const listed = client.nodes().filter(({ routes }) => routes.length > 0);
    return others.every((other) => listed.some(({ id }) => id === other.id));
  });
}

/** The routes of other networks that `app` lists. */
export function bridgedRoutes({ client }: App) {
  return client
    .nodes()
    .flatMap(({ via, routes }) => (via ? routes : []))
    .toSorted();
}
