// The far end of the sidecar's benchmark: a plain HTTP app, or a Nest service with its rendezvous.
import 'reflect-metadata';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { Controller } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { MessagePattern } from '@nestjs/microservices';
import { RendezvousModule, ServerKino } from 'nestjs-kino';
import { HOST, QUIET } from '../speed/contenders/contender.js';
import { listen } from '../speed/contenders/nest.js';
import { payloadsOf } from '../speed/payloads.js';
import { obey } from '../support/obey.js';

@Controller()
class Service {
  @MessagePattern('nest.echo')
  echo(payload: unknown): unknown {
    return payload;
  }

  @MessagePattern('nest.pages')
  async *pages(count: number): AsyncIterable<unknown> {
    const pages = payloadsOf(['html', 50_000], 1);
    for (let page = 0; page < count; page++) yield pages[page % pages.length];
  }
}

export const commands = obey({
  async app(port: number) {
    const server = createServer(async (request, response) => {
      const body = JSON.stringify(await json(request));
      response.writeHead(200, { 'content-length': Buffer.byteLength(body) }).end(body);
    });
    await once(server.listen(port, HOST), 'listening');
  },

  async nest(rendezvous: string) {
    await NestFactory.createApplicationContext(
      RendezvousModule.forRoot({ listen: rendezvous }),
      QUIET,
    );
    await listen(Service, { strategy: new ServerKino({ rendezvous, service: 'nest' }) });
  },
});
