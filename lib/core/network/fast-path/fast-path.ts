import { isolated } from '../../runtime/async-context.js';
import { systemClock, type Timer } from '../../runtime/clock.js';
import type { PortRange } from '../address.js';
import type { Connection, ConnectionListener, Host, HostSettings } from '../network.js';
import { connectDirectly, DirectPort } from './direct-sockets.js';
import { SwitchingConnection, TICK_MS, type SocketSource } from './switching-connection.js';

/** A host whose connections know which IP address they reached. */
export interface IpHost extends Host {
  dial(...args: Parameters<Host['dial']>): Connection & { readonly ip: string };
}

/** Gives each connection of `host` the means to move to a direct socket. */
export function withFastPath(host: IpHost, ports: PortRange, settings: HostSettings): Host {
  const isSecure = settings.secrets.length > 0;
  const ticking = new Ticker();
  const create = (sockets: SocketSource): SwitchingConnection =>
    new SwitchingConnection({ clock: systemClock, sockets, ticking });

  return {
    ...host,

    dial(address, listener, keys) {
      const connection = create({
        connect: (...args) => isolated(() => connectDirectly(base.ip, isSecure, ...args)),
      });
      const base = host.dial(address, connection, keys);
      return Object.assign(connection, { base, listener });
    },

    async listen(address, accept) {
      const [{ host: ip } = address] = await host.resolve(address);
      const port = new DirectPort({ host: ip, ports, isSecure, log: settings.log });
      const sockets: SocketSource = { invite: (...args) => isolated(() => port.invite(...args)) };
      const listener = await host.listen({ ...address, host: ip }, (base): ConnectionListener => {
        const connection = create(sockets);
        connection.base = base;
        connection.listener = accept(connection);
        return connection;
      });
      return {
        address: listener.address,
        close: async () => void (await Promise.all([port.close(), listener.close()])),
      };
    },

    prepareForExit: () => ticking.fallBack(),
  };
}

/** One timer for all of a host's connections that have a direct socket, or are opening one. */
class Ticker extends Set<SwitchingConnection> {
  #timer: Timer | undefined;

  override add(connection: SwitchingConnection): this {
    this.#timer ??= systemClock.after(TICK_MS, this.#tick);
    return super.add(connection);
  }

  override delete(connection: SwitchingConnection): boolean {
    const wasThere = super.delete(connection);
    if (this.size > 0) return wasThere;
    this.#timer?.cancel();
    this.#timer = undefined;
    return wasThere;
  }

  fallBack(): void {
    for (const connection of this) connection.fallBack('the process is exiting');
  }

  readonly #tick = (): void => {
    this.#timer = systemClock.after(TICK_MS, this.#tick);
    for (const connection of this) connection.tick();
  };
}
