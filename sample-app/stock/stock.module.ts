import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { StockController } from './stock.controller.js';

@Module({
  imports: [KinoModule.forRoot({ service: 'stock', rendezvous: process.env.KINO_RENDEZVOUS })],
  controllers: [StockController],
})
export class StockModule {}
