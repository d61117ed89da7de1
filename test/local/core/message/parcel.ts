import 'reflect-metadata';
import { create, KinoMessage } from 'nestjs-kino';
import { answering, handling } from '../../../support/handlers.js';

/** A typed message that holds any value. */
@KinoMessage('payloads.parcel')
export class Parcel {
  content: unknown;
}

export const parcelOf = (content: unknown) => create(Parcel, { content });

/** Controllers that note what they get and send it back: as a `Parcel`, and on the pattern `echo`. */
export function echoing() {
  const received: unknown[] = [];
  const controllers = [
    handling(Parcel, (parcel) => received.push(parcel.content) && parcel),
    answering('echo', (data) => received.push(data) && data),
  ];
  return { received, controllers };
}
