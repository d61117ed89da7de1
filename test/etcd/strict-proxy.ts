import { once } from 'node:events';
import { connect, createServer, type IncomingHttpHeaders } from 'node:http2';
import type { ServerHttp2Session, ServerHttp2Stream } from 'node:http2';
import type { AddressInfo } from 'node:net';
import { closeLater } from '../support/closing.js';

const GRPC = { ':status': 200, 'content-type': 'application/grpc' };

/**
 * Stands before a real etcd, and refuses a keep-alive whose token is stale, as etcd does from 3.5.28.
 * Older ones check the token only on other calls. A token is stale once `expireTokens` has been called.
 */
export async function startStrictProxy(etcd: string) {
  const upstream = connect(`http://${etcd}`).on('error', () => {});
  const [seen, stale] = [new Set<unknown>(), new Set<unknown>()];
  const sessions = new Set<ServerHttp2Session>();
  const counts = { keepAlives: 0, logins: 0 };

  function serve(stream: ServerHttp2Stream, headers: IncomingHttpHeaders) {
    stream.on('error', () => {});
    if (stale.has(headers.token)) {
      const refusal = { 'grpc-status': 16, 'grpc-message': 'etcdserver: invalid auth token' };
      return stream.resume().respond({ ...GRPC, ...refusal }, { endStream: true });
    }
    if (headers.token) seen.add(headers.token);
    if (headers[':path']!.endsWith('/LeaseKeepAlive')) counts.keepAlives++;
    if (headers[':path']!.endsWith('/Authenticate')) counts.logins++;
    const call = upstream.request(headers).on('error', () => stream.destroy());
    let trailers = {};
    call.on('trailers', (received) => (trailers = received));
    call.on('response', (received) => {
      if (stream.destroyed) return;
      if ('grpc-status' in received) return stream.respond(received, { endStream: true });
      stream.respond(received, { waitForTrailers: true });
      call.pipe(stream.on('wantTrailers', () => stream.sendTrailers(trailers)));
    });
    stream.pipe(call);
  }

  const server = createServer().on('stream', serve);
  server.on('session', (session) => sessions.add(session));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return closeLater({
    hosts: `127.0.0.1:${(server.address() as AddressInfo).port}`,
    counts,
    expireTokens: () => seen.forEach((token) => stale.add(token)),
    close() {
      for (const session of [upstream, ...sessions]) session.destroy();
      server.close();
    },
  });
}
