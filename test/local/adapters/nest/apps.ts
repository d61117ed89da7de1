import type { INestApplication, ModuleMetadata, Type } from '@nestjs/common';
import { Controller, Get, Post, Body } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { ClientKino, KinoModule, MessageHub, ServerKino, type KinoOptions } from 'nestjs-kino';
import { TestNetwork, type StartOptions } from 'nestjs-kino/testing';
import { closeLater } from '../../../support/closing.js';
import { recordingLogger } from '../../../support/logs.js';

/** A network that lasts for the current test. */
export const newNetwork = () => closeLater(new TestNetwork());

export function builderOf(metadata: ModuleMetadata) {
  return Test.createTestingModule(metadata).setLogger(recordingLogger);
}

/** A pure microservice on `KinoModule`. */
export async function startService(
  network: TestNetwork,
  service: string,
  controllers: Type[] = [],
  options: StartOptions = {},
) {
  const builder = builderOf({ imports: [KinoModule.forRoot({ service })], controllers });
  const app = await network.start(builder, options);
  return { app, client: app.get(ClientKino), hub: app.get(MessageHub) };
}

interface HybridSpec extends ModuleMetadata {
  options: KinoOptions;
  configure?: (app: INestApplication) => unknown;
}

/** An app that serves HTTP on a loopback port, and messages beside it. */
export async function startHybrid({ options, configure, imports = [], ...rest }: HybridSpec) {
  const builder = builderOf({ ...rest, imports: [KinoModule.forRoot(options), ...imports] });
  const app = closeLater((await builder.compile()).createNestApplication());
  configure?.(app);
  app.connectMicroservice({ strategy: app.get(ServerKino) }, { inheritAppConfig: true });
  await app.startAllMicroservices();
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  /** A GET, or a POST if there is a body. */
  async function http(path = '/', body?: object, headers: Record<string, string> = {}) {
    const post = body && { method: 'POST', body: JSON.stringify(body) };
    const response = await fetch(url + path, {
      ...post,
      headers: { 'content-type': 'application/json', connection: 'close', ...headers },
    });
    return { status: response.status, body: (await response.json()) as any };
  }
  return { app, http, client: app.get(ClientKino) };
}

/** A controller that answers `GET /` and `POST /` with what `respond` returns. */
export function endpoint(respond: (client: ClientKino, body: any) => unknown) {
  @Controller()
  class Endpoint {
    constructor(private readonly client: ClientKino) {}

    @Get()
    get() {
      return respond(this.client, undefined);
    }

    @Post()
    post(@Body() body: unknown) {
      return respond(this.client, body);
    }
  }
  return Endpoint;
}
