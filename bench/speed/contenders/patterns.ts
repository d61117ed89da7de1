import { Controller, UseGuards, UseInterceptors, ValidationPipe } from '@nestjs/common';
import type { CanActivate, NestInterceptor } from '@nestjs/common';
import {
  Ctx,
  EventPattern,
  MessagePattern,
  Payload,
  type ClientProxy,
} from '@nestjs/microservices';
import { IsDefined, IsInt } from 'class-validator';
import { KinoContext } from 'nestjs-kino';
import { firstValueFrom, from, lastValueFrom, map, toArray, type Observable } from 'rxjs';
import { answerTo, type Caller, type Payload as Body, type Query } from './contender.js';

export class Checked implements Body {
  @IsInt() n!: number;
  @IsDefined() data!: unknown;
}

export const validation = new ValidationPipe({ transform: true, whitelist: true });

/** Nest's own transports have no metadata, so there it travels in the payload. */
const tenantGuard: CanActivate = {
  canActivate(context) {
    const rpc = context.switchToRpc();
    const own: unknown = rpc.getContext();
    const metadata = own instanceof KinoContext ? own.getMetadata() : rpc.getData().metadata;
    return metadata.tenant === 'acme';
  },
};

const unwrapping: NestInterceptor = {
  intercept: (_, next) => next.handle().pipe(map(({ n, data }: Body) => ({ n, data }))),
};

export const metadataOf = ({ n }: Body) => ({ tenant: 'acme', requestId: `request-${n}` });

/** The same controller serves on every Nest transport. `next` is the next step of a nested call. */
export function patternController(handled: (payload: Body) => void, next?: ClientProxy) {
  @Controller()
  class Patterns {
    @MessagePattern('echo')
    echo(@Payload() payload: Body, @Ctx() _context: unknown): Body {
      return payload;
    }

    @MessagePattern('fetch')
    fetch(@Payload() query: Query, @Ctx() _context: unknown): Body {
      return answerTo(query);
    }

    @MessagePattern('observe')
    observe(@Payload() query: Query, @Ctx() _context: unknown): Observable<unknown> {
      return from(answerTo(query).data as unknown[]);
    }

    @MessagePattern('iterate')
    async *iterate(@Payload() query: Query): AsyncIterable<unknown> {
      yield* answerTo(query).data as unknown[];
    }

    @MessagePattern('guarded')
    @UseGuards(tenantGuard)
    @UseInterceptors(unwrapping)
    guarded(@Payload() payload: Body, @Ctx() _context: unknown): Body {
      return payload;
    }

    @MessagePattern('validated')
    validated(@Payload(validation) payload: Checked): Body {
      return payload;
    }

    @MessagePattern('upload')
    async upload(@Payload() { n }: Body, @Ctx() context: KinoContext): Promise<Body> {
      let length = 0;
      for await (const chunk of context.body!) length += chunk.length;
      return { n, data: length };
    }

    @EventPattern('event')
    event(@Payload() payload: Body, @Ctx() _context: unknown): void {
      handled(payload);
    }

    @EventPattern('notice')
    notice(@Payload() _payload: Body): void {}

    @MessagePattern('step')
    step(@Payload() payload: Body, @Ctx() _context: unknown): Body | Promise<Body> {
      return next ? firstValueFrom(next.send('step', payload)) : payload;
    }
  }
  return Patterns;
}

export async function callPatterns(client: ClientProxy): Promise<Caller> {
  await client.connect();
  return {
    echo: (payload) => firstValueFrom(client.send('echo', payload)),
    fetch: (query) => firstValueFrom(client.send('fetch', query)),
    async observe(query) {
      return {
        n: query.n,
        data: await lastValueFrom(client.send('observe', query).pipe(toArray())),
      };
    },
    guarded: (payload) =>
      firstValueFrom(
        client.send('guarded', { n: payload.n, data: payload.data, metadata: metadataOf(payload) }),
      ),
    validated: (payload) => firstValueFrom(client.send('validated', payload)),
    emit: (payload) => firstValueFrom(client.emit('event', payload), { defaultValue: undefined }),
    flow: (payload) => firstValueFrom(client.send('step', payload)),
  };
}
