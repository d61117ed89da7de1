import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { NETWORK } from '../network.js';
import { GatewayController } from './gateway.controller.js';

@Module({
  imports: [KinoModule.forRoot({ service: 'gateway', ...NETWORK })],
  controllers: [GatewayController],
})
export class GatewayModule {}
