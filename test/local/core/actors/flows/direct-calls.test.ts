import 'reflect-metadata';
import { Controller, Inject, Injectable, ValidationPipe } from '@nestjs/common';
import { Ctx } from '@nestjs/microservices';
import { Transform } from 'class-transformer';
import { ActorHostManager, create, KinoContext, KinoMessage, MessageHandler } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { closeLater } from '../../../../support/closing.js';
import { startApp, type AppSpec } from '../../../../support/cluster.js';
import { logs } from '../../../../support/logs.js';

@KinoMessage('direct.greet')
class V1 {
  @Transform(({ value }) => `${value}!`) name = 'ada';
  tags = new Set(['own']);
}

@KinoMessage('direct.greet', { version: 2 })
class V2 {
  name = 'bob';
  tags = new Set(['outer']);
}

const start = async (spec: AppSpec) => closeLater(await startApp(spec));
const describeGreeting = ({ name, tags }: V1) => `${name} ${[...tags]}`;

describe('a direct call of a @MessageHandler method', () => {
  it('gets its very arguments, and returns its very result', () => {
    class Greeter {
      @MessageHandler(V1)
      greet(message: V1) {
        return message;
      }
    }
    for (const given of [new V1(), new V2(), { name: 'eve' }, undefined]) {
      expect(new Greeter().greet(given as V1)).toBe(given);
    }
  });

  describe.each(['no pipe', 'a pipe', 'an actor'])('from a handler, with %s', (mode) => {
    async function serve(type: new () => object) {
      const { app, hub } = await start({
        controllers: mode === 'an actor' ? [] : [type],
        configure: (nest) =>
          mode === 'a pipe' && nest.useGlobalPipes(new ValidationPipe({ transform: true })),
      });
      if (mode === 'an actor') app.get(ActorHostManager).assignActor(new type());
      return hub;
    }

    it('may pass on another class of message', async () => {
      @Controller()
      class Greeter {
        @MessageHandler(V1)
        v1(message: V1) {
          return describeGreeting(message);
        }

        @MessageHandler(V2)
        v2(message: V2) {
          return this.v1(message);
        }
      }
      const hub = await serve(Greeter);
      expect(await hub.request(new V2())).toBe('bob outer');
      expect(await hub.request(new V1())).toBe('ada! own');
    });

    it("may pass on the handler's context, even to the same method", async () => {
      @Controller()
      class Greeter {
        @MessageHandler(V1)
        async v1(message: V1, @Ctx() context: KinoContext): Promise<string> {
          await Promise.resolve();
          if (message.name === 'inner') return `${describeGreeting(message)} ${context.route}`;
          return this.v1(create(V1, { name: 'inner', tags: new Set(['new']) }), context);
        }

        @MessageHandler(V2)
        v2(message: V2, context: KinoContext) {
          return this.v1(message, context);
        }
      }
      const hub = await serve(Greeter);
      expect(await hub.request(new V1())).toBe('inner new direct.greet@1');
      expect(await hub.request(new V2())).toBe('inner new direct.greet@2');
    });

    it('may go to the method that it overrides', async () => {
      class Base {
        @MessageHandler(V1)
        greet(message: V1, ..._others: unknown[]) {
          return describeGreeting(message);
        }
      }
      @Controller()
      class Greeter extends Base {
        @MessageHandler(V1)
        override greet(message: V1, ...others: unknown[]) {
          return super.greet({ ...message, tags: new Set(['changed']) }, ...others);
        }
      }
      expect(await (await serve(Greeter)).request(new V1())).toBe('ada! changed');
    });
  });
});

describe('a @MessageHandler on a provider', () => {
  @Injectable()
  class Greeter {
    constructor(@Inject(ActorHostManager) readonly actors: ActorHostManager) {}

    @MessageHandler(V1)
    greet(message: V1) {
      return message.name;
    }
  }

  const warnings = () => logs.filter((line) => line.startsWith('warn'));

  it.each([
    ['a class', Greeter],
    ['a factory', { provide: 'greeter', useFactory: () => new Greeter(undefined!) }],
  ])('gets one warning if %s provides it and nobody assigns it', async (_, provider) => {
    await start({ providers: [provider, { provide: 'bare', useValue: Object.create(null) }] });
    expect(warnings()).toEqual([
      expect.stringMatching(/Greeter\.greet will get no messages.*"controllers".*assignActor/),
    ]);
  });

  it.each(['onModuleInit', 'onApplicationBootstrap'])(
    'gets none if it is assigned in %s',
    async (hook) => {
      @Injectable()
      class Assigned extends Greeter {
        async [hook]() {
          await Promise.resolve();
          this.actors.assignActor(this);
        }
      }
      const { hub } = await start({ providers: [Assigned] });
      expect(await hub.request(new V1())).toBe('ada!');
      expect(warnings()).toEqual([]);
    },
  );

  it('gets none if its class is a controller too', async () => {
    @Controller()
    class Both extends Greeter {}
    await start({ providers: [Both], controllers: [Both] });
    expect(warnings()).toEqual([]);
  });
});
