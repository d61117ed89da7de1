import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { NETWORK } from '../network.js';
import { StockController } from './stock.controller.js';

@Module({
  imports: [KinoModule.forRoot({ service: 'stock', ...NETWORK })],
  controllers: [StockController],
})
export class StockModule {}
