import 'reflect-metadata';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { Ctx } from '@nestjs/microservices';
import { KinoContext, MessageHandler } from 'nestjs-kino';
import { testContext } from 'nestjs-kino/testing';
import { describe, expect, it } from 'vitest';
import { PlaceOrder } from '../../core/actors/flows/shop.js';

describe('testContext', () => {
  it('is a KinoContext whose every member works with no options', () => {
    const context = testContext();
    expect(context).toBeInstanceOf(KinoContext);
    for (const [name, { get }] of Object.entries(
      Object.getOwnPropertyDescriptors(KinoContext.prototype),
    )) {
      if (get) expect(() => Reflect.get(context, name), name).not.toThrow();
    }
    expect(context.sender).toEqual({ id: 'test-sender', service: undefined });
    expect([context.getPattern(), context.route, context.attempt]).toEqual(['test', 'test', 1]);
    expect([context.getMetadata(), context.deadline]).toEqual([undefined, undefined]);
    expect(context.correlationId).toBe(context.messageId);
    expect(context.messageId).not.toBe(testContext().messageId);
    expect(context.signal.aborted).toBe(false);
    context.hold()();
  });

  it('gives a guard what it was given', () => {
    const given = {
      sender: { id: 'n1', service: 'web' },
      messageId: 'm',
      correlationId: 'c',
      attempt: 2,
      deadline: 1234,
      signal: AbortSignal.abort(),
    };
    const made = testContext({
      ...given,
      pattern: PlaceOrder,
      partition: 'eu',
      metadata: { tenant: 'a' },
    });
    const context = new ExecutionContextHost([{}, made]).switchToRpc().getContext<KinoContext>();
    for (const [name, value] of Object.entries(given))
      expect(Reflect.get(context, name)).toEqual(value);
    expect(context.getMetadata()).toEqual({ tenant: 'a' });
    expect([context.getPattern(), context.route]).toEqual(['orders.place', 'orders.place@1#eu']);
    expect(testContext({ pattern: { cmd: 'sum' } }).getPattern()).toBe('{"cmd":"sum"}');
  });

  it("shows a handler's holds", () => {
    class Orders {
      @MessageHandler(PlaceOrder)
      place(_message: PlaceOrder, @Ctx() context: KinoContext) {
        return context.hold();
      }
    }
    let holds = 0;
    const hold = () => (holds++, () => void holds--);
    const release = new Orders().place(new PlaceOrder(), testContext({ hold }));
    expect(holds).toBe(1);
    release();
    expect(holds).toBe(0);
  });

  it.each([
    { metdata: {} },
    { metadata: { a: 1 } },
    { attempt: 0 },
    { sender: 'web' },
    { body: 'text' },
  ])('refuses %j', (options) => expect(() => testContext(options as never)).toThrow(TypeError));
});
