import { isIP } from 'node:net';
import { isLoopback } from '../../core/network/address.js';
import { Token } from '../token.js';

const HOST = /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d{1,5})?$/i;

export interface GuardOptions {
  /** The host that the server listens on. */
  readonly host: string;
  /** Other names that browsers reach it by, as through a proxy. */
  readonly allowedHosts?: readonly string[];
  readonly token?: string;
}

/** Decides who may look. Throws if there is no token and other machines could reach the server. */
export class Guard {
  readonly #names: string[];
  readonly #isExposed: boolean;
  readonly #token: Token | undefined;

  constructor({ host, allowedHosts = [], token }: GuardOptions) {
    this.#names = [host, ...allowedHosts.map(allowedName)];
    this.#isExposed = !isLoopback(host);
    const outside = this.#names.find((name) => !isLoopback(name));
    if (token === undefined && outside !== undefined) {
      throw new Error(
        `A dashboard at ${outside} is open to other machines, so it needs a token. Set ` +
          'KINO_DASHBOARD_TOKEN or --token-file; `openssl rand -hex 24` makes a good one.',
      );
    }
    this.#token = token === undefined ? undefined : new Token(token, "The dashboard's token");
  }

  /**
   * Stops DNS rebinding, where a foreign site points its own name at this server. That takes a name,
   * so an exposed server accepts any IP address. The port is free, as a tunnel changes it.
   */
  knowsHost(header: string | undefined): boolean {
    const name = nameIn(header ?? '');
    if (name === undefined) return false;
    return isLoopback(name) || this.#names.includes(name) || (this.#isExposed && isIP(name) > 0);
  }

  admits(authorization: string | undefined): boolean {
    return this.#token?.admits(authorization) ?? true;
  }
}

function nameIn(host: string): string | undefined {
  const [, ipv6, name] = HOST.exec(host) ?? [];
  return (ipv6 ?? name)?.toLowerCase();
}

function allowedName(host: string): string {
  const name = nameIn(host);
  if (name !== undefined) return name;
  throw new Error(`--allow-host takes a name such as "kino.example.com", not "${host}".`);
}
