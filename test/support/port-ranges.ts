import { occupyPort } from './ports.js';

/** The first of two loopback ports in a row that nothing listens on. */
export async function freePortPair(): Promise<number> {
  for (;;) {
    const first = await occupyPort();
    const second = await occupyPort(first.port + 1).catch(() => undefined);
    await Promise.all([first.release(), second?.release()]);
    if (second) return first.port;
  }
}
