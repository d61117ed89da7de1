import type { ClientProxy } from '@nestjs/microservices';
import { KinoMessage, type ClientKino } from 'nestjs-kino';
import { lastValueFrom } from 'rxjs';

export const KiB = 1024;

@KinoMessage('order')
export class Order {
  id!: number;
}

@KinoMessage('charge')
export class Charge {
  id!: number;
}

@KinoMessage('ship')
export class Ship {
  id!: number;
}

@KinoMessage('receipt')
export class Receipt {
  id!: number;
}

/** 0, 1, ... `count` - 1. */
export const range = (count: number) => Array.from({ length: count }, (_, index) => index);

/** The last value of a `send`. A test that leaves the call pending need not handle its failure. */
export function ask<Result = any>(
  client: Pick<ClientProxy, 'send'>,
  pattern: unknown,
  data: unknown = {},
) {
  const reply = lastValueFrom(client.send<Result>(pattern, data));
  reply.catch(() => {});
  return reply;
}

/** Resolves when the event has been given to its channels. */
export function tell(client: ClientKino, pattern: string, data: unknown = {}) {
  return lastValueFrom(client.emit(pattern, data), { defaultValue: undefined });
}

/**
 * Round trips to a node's `ping` route. By their end, what the client could send there has arrived,
 * and the credit of what had finished is back: they show that something has not happened.
 */
export async function roundTrip(client: ClientKino, { id }: { id: string }) {
  await ask(client.with({ node: id }), 'ping');
  await ask(client.with({ node: id }), 'ping');
}

/** The values of a stream, and the error that ended it, if one did. */
export async function readAll<Value>(stream: AsyncIterable<Value>) {
  const values: Value[] = [];
  try {
    for await (const value of stream) values.push(value);
    return { values };
  } catch (error: any) {
    return { values, error };
  }
}
