import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { ShippingController } from './shipping.controller.js';

@Module({
  imports: [KinoModule.forRoot({ service: 'shipping', rendezvous: process.env.KINO_RENDEZVOUS })],
  controllers: [ShippingController],
})
export class ShippingModule {}
