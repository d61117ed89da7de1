import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { NETWORK } from '../network.js';
import { PaymentsController } from './payments.controller.js';

@Module({
  imports: [KinoModule.forRoot({ service: 'payments', ...NETWORK })],
  controllers: [PaymentsController],
})
export class PaymentsModule {}
