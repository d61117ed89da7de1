import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { startKino } from '../../../support/processes.js';
import { until } from '../../../support/waiting.js';

export const TOKENS = {
  KINO_SIDECAR_TOKEN: 'the-token-of-the-sidecar',
  KINO_APP_TOKEN: 'the-token-of-the-app',
};

/** Stands for the foreign service. `handle` gets each request, and answers it or leaves it open. */
export async function startForeign(handle = ({ answer, body }) => answer(200, body), port = 0) {
  const requests: any[] = [];
  const app = { requests, port, url: '', health: 200, stop, crash };
  const server = createServer(async (request, response) => {
    // A health of 0 is no answer.
    if (request.url === '/healthz')
      return void (app.health && response.writeHead(app.health).end());
    const each = {
      path: request.url,
      headers: request.headers,
      body: JSON.parse(await text(request)),
      isClosed: false,
      drop: () => request.socket.destroy(),
      answer: (status, value?, headers = {}) =>
        void response
          .writeHead(status, headers)
          .end(Buffer.isBuffer(value) ? value : JSON.stringify(value)),
    };
    response.on('close', () => (each.isClosed = !response.writableEnded));
    requests.push(each);
    handle(each);
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  app.port = (server.address() as any).port;
  app.url = `http://127.0.0.1:${app.port}`;
  /** It finishes the requests that it has read, and closes each connection when that is idle. */
  async function stop() {
    const sweep = setInterval(() => server.closeIdleConnections(), 1);
    await once(server.close(), 'close').finally(() => clearInterval(sweep));
  }
  function crash() {
    server.close().closeAllConnections();
  }
  onTestFinished(crash);
  return app;
}

/** Runs `kino sidecar`. Unless `isUp` is false, it waits until that is healthy. */
export async function startSidecar(
  rendezvous: string,
  args: string[],
  { env = {}, isUp = true } = {},
) {
  const service =
    args.includes('--service') || args.includes('--config') || 'KINO_CREDENTIAL' in env
      ? []
      : ['--service', 'foreign'];
  const child = startKino(['sidecar', '--listen', '127.0.0.1:0', ...service, ...args], {
    KINO_RENDEZVOUS: rendezvous,
    ...TOKENS,
    ...env,
  });
  const [, url] = await child.line(/The sidecar is at (\S+)/);
  const authorization = `Bearer ${TOKENS.KINO_SIDECAR_TOKEN}`;
  const sidecar = Object.assign(child, {
    url: url!,
    authorization,
    post: (path: string, body: unknown = {}, headers = {}, signal?: AbortSignal) =>
      fetch(url + path, {
        method: 'POST',
        body: typeof body === 'string' || Buffer.isBuffer(body) ? body : JSON.stringify(body),
        headers: { authorization, ...headers },
        signal,
      }),
    health: () => fetch(`${url}/health`, { headers: { authorization } }),
    untilApp: (state: string) =>
      until(async () => (await (await sidecar.health()).json()).app === state),
  });
  if (isUp) await until(async () => (await sidecar.health()).ok);
  return sidecar;
}

export const answerOf = async (calling: Promise<Response>) => {
  const response = await calling;
  return [response.status, await response.json().catch(() => undefined)];
};
