import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { NETWORK } from '../network.js';
import { OrdersController } from './orders.controller.js';

@Module({
  imports: [KinoModule.forRoot({ service: 'orders', ...NETWORK })],
  controllers: [OrdersController],
})
export class OrdersModule {}
