// Each subpath must share its classes with the main entry, or injection fails.
import { NotFoundException } from '@nestjs/common';
import { TerminusModule } from '@nestjs/terminus';
import { Test } from '@nestjs/testing';
import { ClientKino, KinoModule } from 'nestjs-kino';
import * as etcd from 'nestjs-kino/etcd';
import { openTelemetry } from 'nestjs-kino/opentelemetry';
import { KinoHealthIndicator } from 'nestjs-kino/terminus';
import { TestNetwork } from 'nestjs-kino/testing';
import { firstValueFrom } from 'rxjs';

async function main(): Promise<void> {
  const network = new TestNetwork();
  await network.stub('ping', () => 'pong');
  await network.stub('find', () => Promise.reject(new NotFoundException()));
  const app = await network.start(
    Test.createTestingModule({
      imports: [KinoModule.forRoot({ telemetry: openTelemetry() }), TerminusModule],
      providers: [KinoHealthIndicator],
    }),
  );
  const ask = (pattern: string) => firstValueFrom(app.get(ClientKino).send(pattern, {}));
  const report = {
    reply: await ask('ping'),
    health: await app.get(KinoHealthIndicator).check('kino', { routes: ['ping', 'absent'] }),
    refusal: await ask('find').catch(({ statusCode }) => statusCode),
    etcd: Object.values(etcd).some((exported) => typeof exported === 'function'),
  };
  await network.close();
  console.log(JSON.stringify(report));
}

void main();
