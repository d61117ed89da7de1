import type { Reply } from 'zeromq';
import { z85 } from './curve-keys.js';
import type { Zmq } from './sockets.js';

const ENDPOINT = 'inproc://zeromq.zap.01';

/** For each listener's domain, the public keys that may connect, and who hears of any other. */
const admitted = new Map<string, { clientKeys: readonly string[]; refused?: () => void }>();
let handler: Reply | undefined;
let domains = 0;
/** Starts and stops of the handler, one at a time: a context has room for only one. */
let changes = Promise.resolve();

export interface Admission {
  readonly domain: string;
  end(): Promise<void>;
}

/**
 * Admits only `clientKeys` to the socket that takes the returned domain as its `zapDomain`. ZAP is
 * how libzmq asks the app whether a client may connect. Without a handler that answers, CURVE lets
 * in any client that knows the server's public key.
 */
export async function admitOnly(
  zmq: Zmq,
  clientKeys: readonly string[],
  refused?: () => void,
): Promise<Admission> {
  const domain = `kino-${domains++}`;
  admitted.set(domain, { clientKeys, refused });
  await adjustHandler(zmq).catch((error) => {
    admitted.delete(domain);
    throw error;
  });
  return {
    domain,
    end() {
      admitted.delete(domain);
      return adjustHandler(zmq);
    },
  };
}

/** The handler keeps the process alive, so it runs only while a listener needs it. */
function adjustHandler({ library, context }: Zmq): Promise<void> {
  const change = changes.then(async () => {
    if (admitted.size > 0 && !handler) {
      const socket = new library.Reply({ context, linger: 0, sendTimeout: 0 });
      await bindWhenFree(socket).catch((error) => {
        socket.close();
        throw error;
      });
      void answer((handler = socket));
    } else if (admitted.size === 0 && handler) {
      handler.close();
      handler = undefined;
    }
  });
  // A start that fails, as for lack of descriptors, must not fail every later one.
  changes = change.catch(() => {});
  return change;
}

/** A closed socket gives up its endpoint a moment later, on another thread. */
async function bindWhenFree(socket: Reply): Promise<void> {
  for (let attempts = 100; ; attempts--) {
    try {
      return await socket.bind(ENDPOINT);
    } catch (error) {
      if (attempts === 0) throw error;
      await new Promise((resolve) => setTimeout(resolve, 5));
    }
  }
}

async function answer(socket: Reply): Promise<void> {
  try {
    for await (const [version, id, domain, , , , key] of socket) {
      const listener = admitted.get(String(domain));
      const isMember = key?.length === 32 && listener?.clientKeys.includes(z85(key));
      if (!isMember) listener?.refused?.();
      await socket.send([version!, id!, isMember ? '200' : '400', '', '', '']);
    }
  } catch (error) {
    if (!socket.closed) throw error;
  }
}
