import { formatAddress, type PortRange } from './address.js';
import type { Accept, Host, Listener } from './network.js';

/** Listens on the lowest port of the range that is free, so that processes can share one setting. */
export async function listenInRange(
  host: Host,
  ip: string,
  { first, last }: PortRange,
  accept: Accept,
): Promise<Listener> {
  for (let port = first; ; port++) {
    try {
      return await host.listen({ host: ip, port }, accept);
    } catch (cause) {
      const { code } = cause as { code?: string };
      if (code !== 'EADDRINUSE' || port === 0) throw cause;
      if (port < last) continue;
      throw Object.assign(new Error(describeTaken(ip, { first, last }), { cause }), { code });
    }
  }
}

function describeTaken(ip: string, { first, last }: PortRange): string {
  const start = formatAddress({ host: ip, port: first });
  if (first < last) {
    return (
      `Cannot listen on ${start}-${last}: every port is in use (EADDRINUSE). Widen the range in ` +
      '"listen": each node on this host takes one port, also while it is being replaced.'
    );
  }
  const from = Math.min(first, 65_525);
  const example = `${formatAddress({ host: ip, port: from })}-${from + 10}`;
  return (
    `Cannot listen on ${start}: the port is in use (EADDRINUSE). If several processes share these ` +
    `options, as under node:cluster, pm2 or a hot reload, give "listen" a range such as "${example}".`
  );
}
