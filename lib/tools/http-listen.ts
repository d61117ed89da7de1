import { once } from 'node:events';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { formatAddress, type Address } from '../core/network/address.js';
import { describeError } from '../core/runtime/log.js';

/** Resolves to the address that the server has bound. `tool` names it in the error. */
export async function listenOn(server: Server, address: Address, tool: string): Promise<Address> {
  try {
    await once(server.listen(address), 'listening');
  } catch (cause) {
    const problem = `The ${tool} cannot listen on ${formatAddress(address)}`;
    throw new Error(`${problem} (${describeError(cause)}). Choose another with --listen.`, {
      cause,
    });
  }
  return { ...address, port: (server.address() as AddressInfo).port };
}
