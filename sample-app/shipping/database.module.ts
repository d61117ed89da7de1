import { PGlite } from '@electric-sql/pglite';
import { Module } from '@nestjs/common';

/** An embedded PostgreSQL, in memory, so that the sample needs only Node. A real app has a server. */
async function openDatabase(): Promise<PGlite> {
  const database = await PGlite.create();
  await database.exec('create table shipments (order_id uuid primary key, address text not null)');
  return database;
}

@Module({ providers: [{ provide: PGlite, useFactory: openDatabase }], exports: [PGlite] })
export class DatabaseModule {}
