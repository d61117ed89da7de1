// A user's code. The package test copies this monorepo into projects outside the checkout.
import { Exclude, Type } from 'class-transformer';
import { KinoMessage, Returns } from 'nestjs-kino';

export class Address {
  city = 'Oslo';
  @Exclude() doorCode?: string;
}

@KinoMessage('parcels.print-label')
export class PrintLabel extends Returns<string>() {
  @Type(() => Address) to = new Address();
}

/** With two secrets, each node listens through a thread of its own. */
export const network = {
  rendezvous: process.argv[2],
  secret: ['the secret that is coming in', 'the secret that is going out'],
} as const;
