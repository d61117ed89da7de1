import { Controller, Get, Inject, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Client, ClientProxy, ClientProxyFactory, ClientsModule } from '@nestjs/microservices';
import type { AsyncMicroserviceOptions } from '@nestjs/microservices';
import { expect, it } from 'vitest';
import { closeLater } from '../../../../support/closing.js';
import { compile } from '../../../../support/cluster.js';
import { recordingLogger } from '../../../../support/logs.js';
import { outcomeOf } from '../../../../support/replies.js';
import { ask } from '../../../../support/traffic.js';
import { MathController } from './math.js';
import type { Transport } from './transport.js';

const sum = (client: ClientProxy) => outcomeOf(client.send({ cmd: 'sum' }, [1, 2, 3, 4, 5]));

export function wiring({ start, registration, createServer, clientOf, isKino }: Transport) {
  const startMath = async (options = {}) =>
    registration((await start({ controllers: [MathController] })).server, options);

  it.each(['useFactory', 'useClass'])('makes a client by registerAsync with %s', async (form) => {
    const math = await startMath();
    class Config {
      createClientOptions = () => math;
    }
    const provider = form === 'useClass' ? { useClass: Config } : { useFactory: async () => math };
    const imports = [ClientsModule.registerAsync([{ name: 'MATH', ...provider }])];
    const module = closeLater(await compile({ imports }));
    expect(await sum(module.get('MATH'))).toEqual({ values: [15] });
  });

  it('makes a client by ClientProxyFactory', async () => {
    const client = closeLater(ClientProxyFactory.create(await startMath()));
    expect(await sum(client)).toEqual({ values: [15] });
  });

  it('makes a client by @Client', async () => {
    const math = await startMath();
    @Controller()
    class Caller {
      // Nest's types leave `customClass` out of this decorator.
      @Client(math as never) client!: ClientProxy;
    }
    const app = closeLater((await compile({ controllers: [Caller] })).createNestApplication());
    await app.init();
    expect(await sum(app.get(Caller).client)).toEqual({ values: [15] });
  });

  it("takes the server's options from a factory", async () => {
    const server = createServer();
    @Module({ controllers: [MathController], providers: [{ provide: 'SERVER', useValue: server }] })
    class MathModule {}
    const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(MathModule, {
      logger: recordingLogger,
      inject: ['SERVER'],
      useFactory: (strategy) => ({ strategy }),
    });
    await closeLater(app).listen();
    expect(await sum(await clientOf(server))).toEqual({ values: [15] });
  });

  it('serves an HTTP gateway, with a 500 for an unknown pattern', async () => {
    const math = await startMath(isKino ? { routeTimeoutMs: 300 } : {});
    @Controller()
    class Gateway {
      constructor(@Inject('MATH') readonly client: ClientProxy) {}

      @Get('sum')
      sum() {
        return this.client.send('math.sum', [1, 2, 3, 4, 5]);
      }

      @Get('unknown')
      unknown() {
        return this.client.send('unknown', {});
      }
    }
    const imports = [ClientsModule.register([{ name: 'MATH', ...math }])];
    const module = await compile({ imports, controllers: [Gateway] });
    const app = closeLater(module.createNestApplication({ forceCloseConnections: true }));
    await app.listen(0, '127.0.0.1');
    await app.get('MATH').connect();
    const url = await app.getUrl();

    expect(await (await fetch(`${url}/sum`)).json()).toBe(15);
    expect((await fetch(`${url}/unknown`)).status).toBe(500);
  });

  it('runs each init hook once', async () => {
    const calls: string[] = [];
    class Hooks {
      onModuleInit = () => calls.push('init');
      onApplicationBootstrap = () => calls.push('bootstrap');
    }
    const { client } = await start({
      controllers: [MathController],
      providers: [Hooks],
    });
    expect(await ask(client, 'math.sum', [1])).toBe(1);
    expect(calls).toEqual(['init', 'bootstrap']);
  });

  it('leaves no signal listener behind a closed hybrid app', async () => {
    const before = process.listenerCount('SIGTERM');
    const app = (await compile({ controllers: [MathController] })).createNestApplication();
    app.enableShutdownHooks().connectMicroservice({ strategy: createServer() });
    await (await app.init()).startAllMicroservices();
    await app.close();
    expect(process.listenerCount('SIGTERM')).toBe(before);
  });
}
