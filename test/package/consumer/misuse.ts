// Compiled, never run. Typings that had decayed to `any` would let these mistakes through.
import { create, KinoModule, MessageHandler, type MessageHub } from 'nestjs-kino';
import { Address, Delivered, Parcel, someParcel } from './apps.js';

// @ts-expect-error An unknown option.
KinoModule.forRoot({ rendevous: '127.0.0.1:7400' });

// @ts-expect-error A field of the wrong type.
create(Address, { city: 1 });

export class WrongController {
  // @ts-expect-error A parameter of another class.
  @MessageHandler(Parcel)
  deliver(_delivered: Delivered): void {}
}

export function wrongReply(hub: MessageHub): Promise<Parcel> {
  // @ts-expect-error The reply is of the expected class.
  return hub.request(someParcel(), { expect: Delivered });
}
