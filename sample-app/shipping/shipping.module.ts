import { PGlite } from '@electric-sql/pglite';
import { Module } from '@nestjs/common';
import { KinoModule } from 'nestjs-kino';
import { DurableModule } from 'nestjs-kino/postgres';
import { NETWORK } from '../network.js';
import { DatabaseModule } from './database.module.js';
import { ShippingController } from './shipping.controller.js';

@Module({
  imports: [
    KinoModule.forRoot({ service: 'shipping', ...NETWORK }),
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
