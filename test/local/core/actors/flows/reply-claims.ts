// Compiled by types.test.ts and never run. An `@ts-expect-error` above a line that compiles fails.
import type { ClientProxy } from '@nestjs/microservices';
import { ActorResult, create, Expects, hasHttpStatus, MessageHandler, Returns } from 'nestjs-kino';
import type { CallOptions, ClientKino, DeclaresReply, KinoError } from 'nestjs-kino';
import type { MessageClass, MessageFields, MessageHub, ReplyOf } from 'nestjs-kino';
import { of, type Observable } from 'rxjs';

type Same<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<Actual>(value: Actual): { is<Wanted>(proof: Same<Actual, Wanted>): void };

class Receipt {
  total!: number;
}
class Declined {
  constructor(readonly reason: string) {}
}
class Charge {
  card!: string;
}
class Order extends Expects(Receipt, Declined) {
  id!: string;
}
class RushOrder extends Order {}
class GetTotal extends Returns<number>() {
  id!: string;
}
class GetNames extends Returns<string[]>() {}
class Forget extends Returns<void>() {}

abstract class Owned {
  static table = 'owned';
  protected readonly kind = 'owned';
  constructor(readonly tenant: string) {}
}
class Refund extends Expects(() => [Refunded, Declined]).withBase(Owned) {
  amount!: number;

  describe() {
    return this.kind;
  }
}
class Refunded {
  refund!: Refund;
}
class CountOrders extends Returns<bigint>().withBase(Order) {}

// @ts-expect-error It must expect something.
export class Nothing extends Expects() {}

declare const [order, total, charge]: [Order, GetTotal, Charge];
declare const isDue: boolean;

export function creating() {
  typeOf(create(Order, { id: '1' })).is<Order>(true);
  typeOf({} as keyof MessageFields<Order>).is<'id'>(true);
  typeOf({ ...order }).is<{ id: string }>(true);
  typeOf(Refund.table).is<string>(true);
  create(Refund, { tenant: 'a', amount: 1 });
  create(GetTotal, order);
  create(Forget, {});
  // @ts-expect-error A field of the base class is missing.
  create(Refund, { amount: 1 });
  // @ts-expect-error The constructor of the base class needs its argument.
  return new Refund();
}

export async function requesting(hub: MessageHub, client: ClientKino, options: CallOptions) {
  typeOf(await hub.request(order)).is<Receipt | Declined>(true);
  typeOf(await hub.request(new RushOrder(), options)).is<Receipt | Declined>(true);
  typeOf(await hub.request(new Refund('a'))).is<Refunded | Declined>(true);
  typeOf(await hub.request(new CountOrders())).is<bigint>(true);
  typeOf(await hub.request(total, { timeoutMs: 1 })).is<number>(true);
  typeOf(await hub.request<number>(total)).is<number>(true);
  typeOf(await hub.request(isDue ? total : new GetNames())).is<number | string[]>(true);
  typeOf(await hub.request(order, { expect: Receipt })).is<Receipt>(true);
  typeOf(await client.request(order)).is<Receipt | Declined>(true);
  typeOf(await client.request(order, { expect: [Declined] })).is<Declined>(true);
  typeOf(client.send(order)).is<Observable<Receipt | Declined>>(true);
  typeOf(client.send(total, { key: 1 })).is<Observable<number>>(true);
  typeOf(client.stream(total, options)).is<AsyncIterableIterator<number>>(true);
  typeOf(hub.stream(total)).is<AsyncIterableIterator<number>>(true);
  typeOf({} as ReplyOf<GetTotal>).is<number>(true);
  await hub.emit(order);

  // @ts-expect-error The reply is a number.
  const names: string[] = await hub.request(total);
  // @ts-expect-error A type argument cannot overrule the declaration.
  await hub.request<string[]>(total);
  // @ts-expect-error Nor can it for a client.
  await client.request<string[]>(total);
  // @ts-expect-error Nor for `send`.
  client.send<string>(total);
  // @ts-expect-error With options, the message must not pass for a pattern.
  client.send<string>(total, { key: 1 }).subscribe();
  // @ts-expect-error The same holds for a stream.
  client.stream<string>(total, { key: 1 }).next();
  // @ts-expect-error The class does not expect this.
  await hub.request(order, { expect: Charge });
  // @ts-expect-error Nor does it among others.
  await client.request(order, { expect: [Receipt, Charge] });
  // @ts-expect-error The class starts no flow.
  await hub.request(total, { expect: Receipt });
  // @ts-expect-error A plain object is no message.
  await hub.request({ id: '1' });
  // @ts-expect-error Nor can it pass for one.
  const plain: Order = { id: '1' };
  return [names, plain];
}

export async function asBefore<T extends object>(
  hub: MessageHub,
  client: ClientKino,
  [generic, loose, vague, type]: [T, any, object, MessageClass<T>],
) {
  const names: string[] = await hub.request(charge);
  const count: number = await hub.request(loose);
  typeOf(await hub.request(loose, { expect: Receipt })).is<Receipt>(true);
  typeOf(await hub.request<number>(generic)).is<number>(true);
  typeOf(await hub.request(vague, { expect: Receipt })).is<Receipt>(true);
  typeOf(client.send<number>(loose, loose)).is<Observable<number>>(true);
  typeOf(client.send<number>(loose, [1])).is<Observable<number>>(true);
  typeOf(client.send<number>({ cmd: 'sum' }, {})).is<Observable<number>>(true);
  typeOf(client.send<number>(charge)).is<Observable<number>>(true);
  client.send(loose, {}) satisfies Observable<number>;
  MessageHandler(type)({}, 'handle', { value: (_message: T) => 1 });
  return [names, count, client satisfies ClientProxy];
}

export function wrapping<Reply>(hub: MessageHub, message: DeclaresReply<Reply>): Promise<Reply> {
  return hub.request(message, { timeoutMs: 1 });
}

export function failing({ details }: KinoError) {
  if (hasHttpStatus(details)) typeOf(details.statusCode).is<number>(true);
}

export class Values {
  @MessageHandler(GetTotal)
  value(_message: GetTotal) {
    return 1;
  }

  @MessageHandler(GetTotal, { concurrency: 1 })
  async promise() {
    return 1;
  }

  @MessageHandler(GetTotal)
  async observable() {
    return of(1);
  }

  @MessageHandler(GetTotal)
  async *generator() {
    yield ActorResult.emit(charge);
    yield 1;
  }

  @MessageHandler(GetTotal)
  unchecked() {
    return JSON.parse('1');
  }

  @MessageHandler(GetNames)
  empty() {
    return [];
  }

  @MessageHandler(Forget)
  async nothing() {}

  @MessageHandler(Forget)
  onlyEvents() {
    return ActorResult.emit(charge);
  }

  @MessageHandler(GetTotal, { eventsOnly: true })
  listener(_message: GetTotal) {}

  // @ts-expect-error The reply is a number.
  @MessageHandler(GetTotal)
  text() {
    return 'one';
  }

  // @ts-expect-error The reply is always a number.
  @MessageHandler(GetTotal)
  async sometimes() {
    return isDue ? 1 : undefined;
  }

  // @ts-expect-error The values are no numbers.
  @MessageHandler(GetTotal)
  texts() {
    return of('one');
  }

  // @ts-expect-error The caller would get undefined.
  @MessageHandler(GetTotal)
  step() {
    return ActorResult.of(charge);
  }

  // @ts-expect-error The parameter is another message.
  @MessageHandler(GetTotal)
  other(_message: Order) {
    return 1;
  }
}

export class Flows {
  @MessageHandler(Order)
  async reply(_message: Order) {
    return isDue ? new Receipt() : new Declined('no');
  }

  @MessageHandler(Order)
  nextStep() {
    return charge;
  }

  @MessageHandler(Order)
  result() {
    return isDue ? ActorResult.of(charge) : new Refund('a');
  }

  @MessageHandler(Order)
  list() {
    return [charge, isDue && ActorResult.emit(charge)];
  }

  @MessageHandler(Order)
  observable() {
    return of(charge);
  }

  @MessageHandler(Refund)
  async *generator() {
    yield charge;
  }

  // @ts-expect-error A string is no message.
  @MessageHandler(Order)
  text() {
    return 'done';
  }

  // @ts-expect-error A plain object is no message, even with the fields of one.
  @MessageHandler(Order)
  async plain() {
    return { total: 1 };
  }

  // @ts-expect-error A promise in a list is not awaited.
  @MessageHandler(Order)
  promises() {
    return [Promise.resolve(charge)];
  }

  // @ts-expect-error The flow would end with no reply.
  @MessageHandler(Order)
  async nothing() {}
}
