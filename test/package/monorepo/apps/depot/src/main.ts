import { LabelsModule } from '@app/labels';
import { network } from '@app/parcels';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { MessagePattern, type AsyncMicroserviceOptions } from '@nestjs/microservices';
import { KinoModule, ServerKino } from 'nestjs-kino';

@Controller()
class MathController {
  @MessagePattern({ cmd: 'sum' })
  sum(terms: number[]): number {
    return terms.reduce((sum, term) => sum + term, 0);
  }
}

@Module({
  imports: [
    KinoModule.forRoot({ service: 'depot', ...network }),
    KinoModule.forWorkers({ module: LabelsModule, threads: 2 }),
  ],
  controllers: [MathController],
})
class DepotModule {}

async function bootstrap(): Promise<void> {
  const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(DepotModule, {
    inject: [ServerKino],
    useFactory: (strategy: ServerKino) => ({ strategy }),
    logger: ['error'],
  });
  await app.enableShutdownHooks().listen();
  console.log('The depot is open.');
}

void bootstrap();
