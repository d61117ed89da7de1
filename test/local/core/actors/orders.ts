import { create, type ClientKino } from 'nestjs-kino';
import { Order } from '../../../support/traffic.js';

export const order = (id: number) => create(Order, { id });

/** How many nodes offer the route, as far as the client has heard. */
export const offersOf = (client: ClientKino, route: string) =>
  client.nodes().filter(({ routes }) => routes.includes(route)).length;

export const isKnown = (client: ClientKino, route: string) => offersOf(client, route) > 0;
