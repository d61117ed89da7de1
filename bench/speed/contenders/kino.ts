import { Controller } from '@nestjs/common';
import { Ctx, EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import {
  ClientKino,
  create,
  KinoContext,
  KinoMessage,
  MessageHandler,
  ServerKino,
} from 'nestjs-kino';
import { firstValueFrom } from 'rxjs';
import { HOST, type Contender, type Payload as Body, type Venue } from './contender.js';
import { callPatterns, listen, servePatterns } from './nest.js';

export const SECRET = 'a secret for the benchmark alone';

class Fields implements Body {
  n!: number;
  text!: string | Buffer;
}

@KinoMessage('echo')
class Echo extends Fields {}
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
  server: { handle: ['echo'], hear: ['*'] },
  step0: { handle: ['echo', 'first'], send: ['echo', 'second'] },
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

export function patterns(secret?: string): Contender {
  return {
    serve: (venue, _, handled) => servePatterns(serverOf(venue, 'server', secret), handled),
    connect: (venue) => callPatterns(new ClientKino(optionsOf(venue, secret))),
  };
}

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
        request: (payload) => firstValueFrom(client.send(create(Echo, payload))),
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
      request: (payload) => firstValueFrom(client.send(used[payload.n % used.length], payload)),
    };
  },
};
