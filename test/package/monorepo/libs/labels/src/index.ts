import { isMainThread } from 'node:worker_threads';
import { Address, PrintLabel } from '@app/parcels';
import { Controller, Injectable, Module } from '@nestjs/common';
import { ClientKino, MessageHandler } from 'nestjs-kino';
import { lastValueFrom } from 'rxjs';

@Injectable()
export class Postage {
  constructor(private readonly client: ClientKino) {}

  price(): Promise<number> {
    return lastValueFrom(this.client.send<number>({ cmd: 'sum' }, [1, 2, 3]));
  }
}

@Controller()
export class LabelsController {
  constructor(private readonly postage: Postage) {}

  @MessageHandler(PrintLabel)
  async print({ to }: PrintLabel): Promise<string> {
    const price = await this.postage.price();
    return JSON.stringify({ to, isAddress: to instanceof Address, price, isMainThread });
  }
}

@Module({ controllers: [LabelsController], providers: [Postage] })
export class LabelsModule {}
