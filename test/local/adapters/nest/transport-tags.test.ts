import { Controller } from '@nestjs/common';
import { EventPattern, MessagePattern, Transport } from '@nestjs/microservices';
import { KINO_TRANSPORT } from 'nestjs-kino';
import { expect, it } from 'vitest';
import { logs } from '../../../support/logs.js';
import { newNetwork, startHybrid, startService } from './apps.js';

@Controller()
class Tagged {
  @MessagePattern('tcp', Transport.TCP) overTcp() {}
  @EventPattern('nats', Transport.NATS) overNats(_event: unknown, ..._rest: unknown[]) {}
  @MessagePattern('kino', KINO_TRANSPORT) overKino() {}
  @MessagePattern('any') overAny() {}
}

const warnings = () => logs.filter((line) => line.startsWith('warn:'));
const warning = (method: string, tag: string) =>
  `warn: Tagged.${method} will get no messages: it is tagged Transport.${tag}, which this app does not run. Remove the tag, or make it KINO_TRANSPORT.`;

it('warns of each handler that is tagged for a transport that the app does not run', async () => {
  const { client } = await startService(newNetwork(), 'shop', [Tagged]);
  expect(warnings()).toEqual([warning('overTcp', 'TCP'), warning('overNats', 'NATS')]);
  expect(client.nodes()[0]!.routes).toEqual(['kino', 'any']);
});

it('says nothing of a transport that runs beside kino', async () => {
  await startHybrid({
    options: newNetwork().options({ service: 'shop' }),
    controllers: [Tagged],
    configure: (app) =>
      app.connectMicroservice({
        transport: Transport.TCP,
        options: { host: '127.0.0.1', port: 0 },
      }),
  });
  expect(warnings()).toEqual([warning('overNats', 'NATS')]);
});
