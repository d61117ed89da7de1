import { Controller } from '@nestjs/common';
import { Ctx, EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import { MessageHandler } from 'nestjs-kino';
import type { HandlerOptions, KinoContext, MessageClass } from 'nestjs-kino';

type Handle<T> = (payload: T, context: KinoContext) => unknown;

function patternController(decorator: MethodDecorator, handle: Handle<any>) {
  @Controller()
  class PatternController {
    @decorator
    handle(@Payload() data: unknown, @Ctx() context: KinoContext) {
      return handle(data, context);
    }
  }
  return PatternController;
}

/** A controller with one `@MessagePattern`. */
export function answering(pattern: unknown, handle: Handle<any>, extras: HandlerOptions = {}) {
  return patternController(MessagePattern(pattern, extras), handle);
}

/** A controller with one `@EventPattern`. */
export function hearing(pattern: unknown, handle: Handle<any>, extras: HandlerOptions = {}) {
  return patternController(EventPattern(pattern, extras), handle);
}

/** A controller with one `@MessageHandler`. */
export function handling<T extends object>(
  type: MessageClass<T>,
  handle: Handle<T>,
  options?: HandlerOptions,
) {
  @Controller()
  class MessageController {
    @MessageHandler(type, options)
    handle(message: T, @Ctx() context: KinoContext) {
      return handle(message, context);
    }
  }
  // What the compiler records for a parameter of that class, and a ValidationPipe reads.
  Reflect.defineMetadata(
    'design:paramtypes',
    [type, Object],
    MessageController.prototype,
    'handle',
  );
  return MessageController;
}
