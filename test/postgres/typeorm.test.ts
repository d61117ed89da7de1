import { DataSource, EntitySchema } from 'typeorm';
import { Inject, Injectable, Module } from '@nestjs/common';
import { ClsPluginTransactional, Transactional, TransactionHost } from '@nestjs-cls/transactional';
import { TransactionalAdapterTypeOrm } from '@nestjs-cls/transactional-adapter-typeorm';
import { ClsModule } from 'nestjs-cls';
import { DurableHub, DurableModule } from 'nestjs-kino/postgres';
import { expect, it, onTestFinished } from 'vitest';
import { drained, ear, POSTGRES_URL, useDurable } from '../support/durable.js';
import { hears } from '../support/scripted.js';

const world = useDurable();

it("commits and rolls back with TypeORM's transactions, and refuses what is in none", async () => {
  const columns = { id: { type: Number, primary: true } };
  const [Order, Mail] = ['order', 'mail'].map(
    (name) => new EntitySchema<{ id: number }>({ name: `${world.schema}_${name}`, columns }),
  );
  const source = new DataSource({
    type: 'postgres',
    url: POSTGRES_URL,
    entities: [Order, Mail],
    synchronize: true,
  });
  await source.initialize();
  onTestFinished(() => source.destroy());

  async function send(id: number, context: any) {
    await source.transaction(async (transaction) => {
      if (await durable.once(context, transaction)) await transaction.insert(Mail, { id });
    });
    if (context.attempt === 1) throw new Error('lost after its commit');
  }
  const { durable } = await world.producer({
    controllers: [hears('placed', send, { durable: true })],
    subscriptions: 1,
    durable: { retry: { attempts: 2, delayMs: 1 } },
  });
  const place = (id: number) =>
    source.transaction(async (transaction) => {
      await transaction.save(Order, { id });
      await durable.emit('placed', id, { transaction, key: id });
      if (id === 2) throw new Error('no stock');
    });
  await Promise.allSettled([1, 2, 3].map(place));
  await drained(durable);
  const mails = await source.manager.find(Mail, { order: { id: 'ASC' } });
  expect([mails, await durable.parked()]).toEqual([[{ id: 1 }, { id: 3 }], []]);

  for (const transaction of [source, source.manager, source.createQueryRunner()])
    await expect(durable.emit('placed', 4, { transaction })).rejects.toThrow('commit by itself');
});

it('joins the transaction of @nestjs-cls/transactional, and refuses its host outside one', async () => {
  const source = await new DataSource({ type: 'postgres', url: POSTGRES_URL }).initialize();
  onTestFinished(() => source.destroy());

  @Module({ providers: [{ provide: DataSource, useValue: source }], exports: [DataSource] })
  class DatabaseModule {}

  @Injectable()
  class Orders {
    constructor(
      @Inject(TransactionHost) private readonly host: TransactionHost<TransactionalAdapterTypeOrm>,
      @Inject(DurableHub) private readonly durable: DurableHub,
    ) {}

    @Transactional()
    async place(id: number) {
      await this.announce(id);
      if (id === 2) throw new Error('no stock');
    }

    announce(id: number) {
      return this.durable.emit('placed', id, { transaction: this.host.tx, key: 'k' });
    }
  }

  const mail = ear();
  await world.listener('mail', [hears('placed', mail.script, { durable: true })]);
  const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: DataSource });
  const plugins = [new ClsPluginTransactional({ imports: [DatabaseModule], adapter })];
  const imports = [
    ClsModule.forRoot({ global: true, plugins }),
    DurableModule.forRoot(world.options),
  ];
  const { app } = await world.cluster.app('orders', { imports, providers: [Orders] });
  const orders = app.get(Orders);
  await orders.place(1);
  await expect(orders.place(2)).rejects.toThrow('no stock');
  await orders.place(3);
  await expect(orders.announce(4)).rejects.toThrow('commit by itself');
  await drained(app.get(DurableHub));
  expect(mail.heard).toEqual([1, 3]);
});
