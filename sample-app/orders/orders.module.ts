import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { OrdersController } from './orders.controller.js';

@Module({
  imports: [KinoModule.forRoot({ service: 'orders', rendezvous: process.env.KINO_RENDEZVOUS })],
  controllers: [OrdersController],
})
export class OrdersModule {}
