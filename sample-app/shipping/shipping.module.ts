import { PGlite } from '@electric-sql/pglite';
import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { DurableModule } from 'nestjs-kino/postgres';
import { DatabaseModule } from './database.module.js';
import { ShippingController } from './shipping.controller.js';

@Module({
  imports: [
    KinoModule.forRoot({ service: 'shipping', rendezvous: process.env.KINO_RENDEZVOUS }),
    DatabaseModule,
    DurableModule.forRootAsync({
      imports: [DatabaseModule],
      inject: [PGlite],
      useFactory: (pglite: PGlite) => ({ pglite }),
    }),
  ],
  controllers: [ShippingController],
})
export class ShippingModule {}
