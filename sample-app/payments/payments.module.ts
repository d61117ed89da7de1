import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { PaymentsController } from './payments.controller.js';

@Module({
  imports: [KinoModule.forRoot({ service: 'payments', rendezvous: process.env.KINO_RENDEZVOUS })],
  controllers: [PaymentsController],
})
export class PaymentsModule {}
