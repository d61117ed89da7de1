import { readFileSync } from 'node:fs';
import { createServer, type IncomingMessage } from 'node:http';
import type { Address } from '../../core/network/address.js';
import { printable } from '../../core/runtime/log.js';
import { listenOn } from '../http-listen.js';
import type { Guard } from './guard.js';
import { seriesId } from './history.js';
import type { Watch } from './watch.js';

const MAX_TEXT_LENGTH = 500;

const HEADERS = {
  'content-security-policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'no-referrer',
  'x-content-type-options': 'nosniff',
  'cache-control': 'no-store',
  allow: 'GET, HEAD',
};

const FILES = [
  ['/', 'index.html', 'text/html'],
  ['/main.js', 'main.js', 'text/javascript'],
  ['/style.css', 'style.css', 'text/css'],
  ['/icon.svg', 'icon.svg', 'image/svg+xml'],
  ['/licenses.txt', 'licenses.txt', 'text/plain'],
] as const;

interface HttpAnswer {
  readonly status: number;
  readonly body: string | Buffer;
  readonly type?: string;
}

/** Serves the page, which says nothing of the network, and `/api/view`, which the token guards. */
export class DashboardServer {
  readonly #files = new Map<string, HttpAnswer>(
    FILES.map(([path, file, type]) => [
      path,
      { status: 200, type, body: readFileSync(new URL(`page/${file}`, import.meta.url)) },
    ]),
  );
  readonly #http = createServer((request, response) => {
    const { status, body, type = 'text/plain' } = this.#answer(request);
    if (status === 401) response.setHeader('www-authenticate', 'Bearer');
    response.writeHead(status, { ...HEADERS, 'content-type': `${type}; charset=utf-8` }).end(body);
  });

  constructor(
    private readonly watch: Watch,
    private readonly guard: Guard,
  ) {}

  /** Resolves to the address that it has bound. */
  listen(address: Address): Promise<Address> {
    return listenOn(this.#http, address, 'dashboard');
  }

  close(): void {
    this.#http.close();
    this.#http.closeAllConnections();
  }

  #answer({ method, url = '', headers }: IncomingMessage): HttpAnswer {
    if (!this.guard.knowsHost(headers.host)) {
      return { status: 403, body: 'This host name is not allowed. Add it with --allow-host.\n' };
    }
    if (method !== 'GET' && method !== 'HEAD') {
      return { status: 405, body: 'The dashboard is read-only.\n' };
    }
    const [path = '', query] = url.split('?');
    if (path !== '/api/view') return this.#files.get(path) ?? { status: 404, body: 'Not found.\n' };
    if (!this.guard.admits(headers.authorization)) {
      return { status: 401, body: 'This needs the token, as "Authorization: Bearer TOKEN".\n' };
    }
    const view = this.watch.view(new URLSearchParams(query).get('series') ?? seriesId());
    return { status: 200, type: 'application/json', body: JSON.stringify(view, legible) };
  }
}

/** A name from the network can neither reorder the text around it nor fill the page. */
function legible(_key: string, value: unknown): unknown {
  if (typeof value !== 'string') return value;
  return printable(value.length > MAX_TEXT_LENGTH ? `${value.slice(0, MAX_TEXT_LENGTH)}…` : value);
}
