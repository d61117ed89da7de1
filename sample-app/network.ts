import type { KinoOptions } from 'nestjs-kino';

const { KINO_RENDEZVOUS, KINO_SECRET, KINO_CREDENTIAL } = process.env;

/** How each service joins. Its credential proves its name, and `kino.access.jsonc` says what it may do. */
export const NETWORK: KinoOptions = {
  rendezvous: KINO_RENDEZVOUS,
  secret: KINO_SECRET,
  credential: KINO_CREDENTIAL,
};
