import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { GatewayController } from './gateway.controller.js';

@Module({
  imports: [KinoModule.forRoot({ service: 'gateway', rendezvous: process.env.KINO_RENDEZVOUS })],
  controllers: [GatewayController],
})
export class GatewayModule {}
