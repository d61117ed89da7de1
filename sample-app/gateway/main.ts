import { Logger, ValidationPipe } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { GatewayModule } from './gateway.module.js';
import { KinoErrorFilter } from './kino-error.filter.js';

// The gateway only sends and observes, so it is a plain HTTP app with no microservice attached.
const app = await NestFactory.create(GatewayModule);
// `transform` turns a request's body into an instance of its message class, ready to send.
app.useGlobalPipes(new ValidationPipe({ transform: true, whitelist: true }));
app.useGlobalFilters(new KinoErrorFilter(app.getHttpAdapter()));
app.enableShutdownHooks();
await app.listen(process.env.PORT ?? 3000, '127.0.0.1');
Logger.log(`Listening on ${await app.getUrl()}`, 'Gateway');
