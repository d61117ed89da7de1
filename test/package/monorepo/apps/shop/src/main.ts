import { network, PrintLabel } from '@app/parcels';
import { NestFactory } from '@nestjs/core';
import { KinoModule, MessageHub } from 'nestjs-kino';

async function bootstrap(): Promise<void> {
  const app = await NestFactory.createApplicationContext(KinoModule.forRoot(network), {
    logger: ['error'],
  });
  const message = new PrintLabel();
  message.to.doorCode = '1234';
  console.log(await app.get(MessageHub).request(message));
  await app.close();
}

void bootstrap();
