// Has Sentry's global filter beside this package's. It prints what callers get, and what Sentry is told.
import { Catch, Controller, Module, NotFoundException } from '@nestjs/common';
import type { ArgumentsHost, Type } from '@nestjs/common';
import { APP_FILTER, NestFactory } from '@nestjs/core';
import { MessagePattern, type AsyncMicroserviceOptions } from '@nestjs/microservices';
import * as Sentry from '@sentry/nestjs';
import { SentryGlobalFilter, SentryModule } from '@sentry/nestjs/setup';
import { ClientKino, KinoError, KinoModule, KinoRpcExceptionFilter, ServerKino } from 'nestjs-kino';
import { lastValueFrom } from 'rxjs';

const reported: unknown[] = [];
Sentry.init({
  // Sentry captures nothing without an address. With this transport it never connects to it.
  dsn: 'http://key@127.0.0.1:1/1',
  transport: () => ({ send: async () => ({}), flush: async () => true }),
  beforeSend: (event) => (reported.push(event.exception?.values?.[0]?.value), null),
});

const ERRORS = {
  missing: new NotFoundException(),
  bug: new Error('A bug'),
  late: new KinoError('TIMEOUT', 'A nested call was late'),
};

@Controller()
class FailingController {
  @MessagePattern('fail')
  fail(name: keyof typeof ERRORS): never {
    throw ERRORS[name];
  }
}

@Catch()
class ReportingFilter extends KinoRpcExceptionFilter {
  @Sentry.SentryExceptionCaptured()
  override catch(exception: unknown, host: ArgumentsHost): unknown {
    return super.catch(exception, host);
  }
}

const FILTERS: Record<string, Type[]> = {
  both: [SentryGlobalFilter, KinoRpcExceptionFilter],
  subclass: [ReportingFilter],
};

@Module({
  imports: [SentryModule.forRoot(), KinoModule.forRoot()],
  controllers: [FailingController],
  providers: FILTERS[process.argv[2]].map((useClass) => ({ provide: APP_FILTER, useClass })),
})
class ReportedModule {}

async function bootstrap(): Promise<void> {
  const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(ReportedModule, {
    inject: [ServerKino],
    useFactory: (strategy: ServerKino) => ({ strategy }),
    logger: false,
  });
  await app.listen();
  const answers: unknown[] = [];
  for (const name of Object.keys(ERRORS)) {
    const reply = lastValueFrom(app.get(ClientKino).send('fail', name));
    answers.push(
      await reply.catch(({ statusCode, code, message }) => statusCode ?? code ?? message),
    );
  }
  await app.close();
  await Sentry.close();
  console.log(JSON.stringify({ answers, reported }));
}

void bootstrap();
