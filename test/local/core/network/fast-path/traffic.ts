import type { ClientKino } from 'nestjs-kino';
import { ask } from '../../../../support/traffic.js';
import { until } from '../../../../support/waiting.js';

export const SECRET = 'a secret that only the fast path tests use';

export const pathsOf = (client: ClientKino) => client.stats().links.map(({ path }) => path);

/** Calls `ping`, one call at a time so that each is a frame of its own. */
export async function ping(client: ClientKino, count: number) {
  for (let index = 0; index < count; index++) await ask(client, 'ping');
}

/** Calls `ping` until the client's links are on the fast path. */
export function move(client: ClientKino) {
  return until(async () => {
    await ping(client, 20);
    return pathsOf(client).every((path) => path === 'direct');
  }, 25_000);
}
