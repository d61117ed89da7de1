import { Controller } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import {
  ClientKino,
  create,
  KinoBridgeModule,
  KinoContext,
  KinoMessage,
  MessageHandler,
  RendezvousModule,
  ServerKino,
  type ClientKinoOptions,
} from 'nestjs-kino';
import { firstValueFrom } from 'rxjs';
import type { PayloadSpec } from '../payloads.js';
import {
  answerTo,
  HOST,
  QUIET,
  type Caller,
  type Contender,
  type Payload as Body,
  type Query,
  type Venue,
} from './contender.js';
import { listen } from './nest.js';
import { callPatterns, metadataOf, patternController } from './patterns.js';

export const SECRET = 'a secret for the benchmark alone';

class Fields implements Body {
  n!: number;
  data!: unknown;
}

@KinoMessage('echo')
class Echo extends Fields {}
@KinoMessage('fetch')
class Fetch implements Query {
  n!: number;
  spec!: PayloadSpec;
  seed!: number;
}
@KinoMessage('first')
class First extends Fields {}
@KinoMessage('second')
class Second extends Fields {}
@KinoMessage('third')
class Third extends Fields {}
@KinoMessage('done')
class Done extends Fields {}

@Controller()
class FirstSteps {
  @MessageHandler(Echo)
  echo(@Payload() message: Echo, @Ctx() _context: KinoContext): Echo {
    return message;
  }

  @MessageHandler(Fetch)
  fetch(@Payload() query: Fetch, @Ctx() _context: KinoContext): Echo {
    return create(Echo, answerTo(query));
  }

  @MessageHandler(First)
  step(@Payload() message: First, @Ctx() _context: KinoContext): Second {
    return create(Second, message);
  }
}

@Controller()
class SecondStep {
  @MessageHandler(Second)
  step(@Payload() message: Second, @Ctx() _context: KinoContext): Third {
    return create(Third, message);
  }
}

@Controller()
class ThirdStep {
  @MessageHandler(Third)
  step(@Payload() message: Third, @Ctx() _context: KinoContext): Done {
    return create(Done, message);
  }
}

/** What each service of the benchmark needs, where it runs under an access file. */
export const RIGHTS = {
  caller: { send: ['echo', 'first'], hear: ['echo', 'done'] },
  server: { handle: ['*'], hear: ['*'] },
  step0: { handle: ['echo', 'fetch', 'first'], send: ['echo', 'second'] },
  step1: { handle: ['second'], send: ['third'] },
  step2: { handle: ['third'], send: ['done'] },
};

const optionsOf = ({ broker, access }: Venue, secret?: string, service = 'caller') => ({
  credential: access?.credentials[service],
  rendezvous: `${HOST}:${broker}`,
  secret,
});
const serverOf = (venue: Venue, service: string, secret?: string) => ({
  strategy: new ServerKino({ ...optionsOf(venue, secret, service), service }),
});

const CHUNK_BYTES = 64 * 1024;

async function* chunksOf(bytes: Buffer): AsyncIterable<Buffer> {
  for (let at = 0; at < bytes.length; at += CHUNK_BYTES) yield bytes.subarray(at, at + CHUNK_BYTES);
}

/** The calls of any Nest transport, and those that are kino's own. */
async function callKino(options: ClientKinoOptions): Promise<Caller> {
  const client = new ClientKino(options);
  const withReceipts = client.with({ receipt: true });
  return {
    ...(await callPatterns(client)),
    guarded: (payload) =>
      firstValueFrom(client.with({ metadata: metadataOf(payload) }).send('guarded', payload)),
    keyed: (payload) => firstValueFrom(client.with({ key: payload.n % 100 }).send('echo', payload)),
    receipt: (payload) => firstValueFrom(withReceipts.emit('notice', payload)).then(() => payload),
    async iterate(query) {
      const data: unknown[] = [];
      for await (const row of client.stream('iterate', query)) data.push(row);
      return { n: query.n, data };
    },
    async upload({ n, data }) {
      const bytes = data as Buffer;
      const reply: Body = await firstValueFrom(
        client.with({ body: chunksOf(bytes) }).send('upload', { n }),
      );
      return { n: reply.n, data: reply.data === bytes.length ? bytes : undefined };
    },
  };
}

export function patterns(secret?: string): Contender {
  return {
    serve: (venue, _, handled) =>
      listen(patternController(handled), serverOf(venue, 'server', secret)),
    connect: (venue) => callKino(optionsOf(venue, secret)),
  };
}

/** Every call is traced and measured, and the spans go nowhere. */
async function telemetry() {
  const { NodeTracerProvider } = await import('@opentelemetry/sdk-trace-node');
  const { MeterProvider, MetricReader } = await import('@opentelemetry/sdk-metrics');
  const { openTelemetry } = await import('nestjs-kino/opentelemetry');
  class Unread extends MetricReader {
    protected async onShutdown(): Promise<void> {}
    protected async onForceFlush(): Promise<void> {}
  }
  new NodeTracerProvider().register();
  return openTelemetry({ meterProvider: new MeterProvider({ readers: [new Unread()] }) });
}

export const traced: Contender = {
  async serve(venue, _, handled) {
    const options = { ...optionsOf(venue), service: 'server', telemetry: await telemetry() };
    await listen(patternController(handled), { strategy: new ServerKino(options) });
  },
  connect: async (venue) => callKino({ ...optionsOf(venue), telemetry: await telemetry() }),
};

/** The first server is in a network of its own, and the second is the bridge to that. */
export const bridged: Contender = {
  ...patterns(),
  async serve(venue, index, handled) {
    const far = { ...venue, broker: venue.farBroker };
    if (index === 0) return patterns().serve(far, index, handled);
    const sides = { from: optionsOf(far), to: optionsOf(venue), routes: ['echo', 'fetch'] };
    for (const module of [
      RendezvousModule.forRoot({ listen: sides.from.rendezvous }),
      KinoBridgeModule.forRoot(sides),
    ])
      await NestFactory.createApplicationContext(module, QUIET);
  },
};

/** As `patterns`, beside a service with 100 wildcards that match none of its events. */
export const amongWildcards: Contender = {
  ...patterns(),
  async serve(venue, index, handled) {
    @Controller()
    class Wildcards {
      @EventPattern(Array.from({ length: 100 }, (_, topic) => `topic${topic}.*`))
      hear(): void {}
    }
    await listen(Wildcards, serverOf(venue, 'wildcards'));
    await patterns().serve(venue, index, handled);
  },
};

export function typed(secret?: string): Contender {
  return {
    serve: (venue, index) =>
      listen([FirstSteps, SecondStep, ThirdStep][index]!, serverOf(venue, `step${index}`, secret)),
    async connect(venue) {
      const client = new ClientKino(optionsOf(venue, secret));
      await client.connect();
      return {
        echo: (payload) => firstValueFrom(client.send(create(Echo, payload))),
        fetch: (query) => firstValueFrom(client.send(create(Fetch, query))),
        flow: (payload) => client.request(create(First, payload), { expect: Done }),
      };
    },
  };
}

/** Many routes on many peers, all in one server process. The client has used every one of them. */
export const crowd: Contender = {
  async serve(venue) {
    const { routes, peers } = venue.crowd!;
    for (let peer = 0; peer < peers; peer++) {
      @Controller()
      class Routes {
        @MessagePattern(
          Array.from({ length: routes / peers }, (_, route) => `route.${peer}.${route}`),
        )
        echo(@Payload() payload: Body, @Ctx() _context: KinoContext): Body {
          return payload;
        }
      }
      await listen(Routes, serverOf(venue, `peer${peer}`));
    }
  },
  async connect(venue) {
    const { routes, peers, usedRoutes, usedPeers } = venue.crowd!;
    const namesOf = (count: number, spread: number) =>
      Array.from(
        { length: count },
        (_, index) => `route.${index % spread}.${Math.floor(index / spread)}`,
      );
    const client = new ClientKino(optionsOf(venue));
    for (const name of namesOf(routes, peers)) await firstValueFrom(client.send(name, 0));
    const used = namesOf(usedRoutes, usedPeers);
    return {
      echo: (payload) => firstValueFrom(client.send(used[payload.n % used.length], payload)),
    };
  },
};
