import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Type } from '@nestjs/common';
import { RendezvousServer, type KinoOptions, type RendezvousOptions } from 'nestjs-kino';
import { onTestFinished } from 'vitest';
import { nestRuntime } from '../../lib/adapters/nest/options.js';
import { Credential } from '../../lib/core/network/credential.js';
import { closeLater } from './closing.js';
import { startApp, type App, type AppSpec } from './cluster.js';
import { until } from './waiting.js';

export const SECRET = 'the secret of the access tests';

export type Rights = Partial<Record<'send' | 'handle' | 'hear' | 'relay', unknown[]>> & {
  inspect?: true;
};

export function tempFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'kino-access-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** An access file with a credential for each of its services, and a network on real sockets that obeys it. */
export class GuardedNetwork {
  readonly folder = tempFolder();
  path = join(this.folder, 'kino.access.jsonc');
  readonly own = Credential.issue('rendezvous', []);
  readonly credentials: Record<string, Credential> = {};
  readonly document: any = {
    serial: 0,
    mode: 'enforce',
    rendezvous: { keys: [this.own.key] },
    services: {},
  };
  readonly apps: App[] = [];
  server!: RendezvousServer;
  address = '';

  constructor(services: Record<string, Rights>, mode = 'enforce') {
    this.document.mode = mode;
    for (const [service, rights] of Object.entries(services)) {
      this.document.services[service] = { keys: [], ...rights };
      this.credentials[service] = this.issue(service);
    }
    this.save();
  }

  static async start(services: Record<string, Rights>, mode?: string) {
    const network = new GuardedNetwork(services, mode);
    await network.serve();
    return network;
  }

  /** A further credential. The file has it at the next `save`. */
  issue(service: string) {
    const credential = Credential.issue(service, [...this.document.rendezvous.keys]);
    (service === 'rendezvous'
      ? this.document.rendezvous
      : this.document.services[service]
    ).keys.push(credential.key);
    return credential;
  }

  save() {
    this.document.serial++;
    writeFileSync(this.path, JSON.stringify(this.document, undefined, 2));
  }

  /** Saves a change, and resolves when the apps that stay have it. */
  async change(edit: (services: any) => unknown, staying = this.apps) {
    edit(this.document.services);
    this.save();
    await until(() =>
      staying.every(({ server }) => server.stats().access?.serial === this.document.serial),
    );
  }

  /** Starts a rendezvous, at the address of the one before if there was one. */
  async serve(options: RendezvousOptions = {}, settleMs = this.address ? 1_200 : 0) {
    const security = { secret: SECRET, access: this.path, credential: this.own.reveal() };
    const listen = this.address || '127.0.0.1:0';
    const server = closeLater(
      new RendezvousServer({ listen, ...security, ...options }, nestRuntime(), { settleMs }),
    );
    await server.start();
    this.address ||= server.address;
    return (this.server = server);
  }

  options(service: string, credential: Credential | undefined = this.credentials[service]) {
    return {
      rendezvous: this.address,
      secret: SECRET,
      service,
      credential: credential?.reveal(),
      gracePeriodMs: 200,
    };
  }

  /** Resolves when it and the other apps know of each other. */
  async app(
    service: string,
    controllers: Type[] = [],
    options: KinoOptions = {},
    spec: AppSpec = {},
  ) {
    const app = closeLater(
      await startApp({ ...spec, controllers, options: { ...this.options(service), ...options } }),
    );
    this.apps.push(app);
    await this.spread(app.id, app.client.nodes()[0].routes.length > 0);
    return app;
  }

  async stop(app: App) {
    this.apps.splice(this.apps.indexOf(app), 1);
    await app.close();
  }

  /** Resolves when every app has this node's registration, and with `hasRoutes` the one with its routes. */
  spread(id: string, hasRoutes: boolean) {
    return until(() =>
      this.apps.every(({ client, id: own }) => {
        const listed = (client as any).owner.node.router.directory.get(id);
        return own === id || (listed && (!hasRoutes || listed.revision > 0));
      }),
    );
  }
}
