import type { Command } from 'commander';
import { formatAddress } from '../network/address.js';
import { DEFAULT_RENDEZVOUS, RendezvousServer } from '../rendezvous/rendezvous-server.js';
import { systemRuntime } from '../runtime/runtime.js';
import { addSecretOptions, readSecret, type SecretFlags } from './secret.js';

export function addRendezvousCommand(program: Command): void {
  const command = program
    .command('rendezvous')
    .description('run a rendezvous, where nodes find each other')
    .option('--listen <host:port>', 'address to listen on', formatAddress(DEFAULT_RENDEZVOUS));
  addSecretOptions(command).action(async (flags: SecretFlags & { listen: string }) => {
    const { listen, insecure } = flags;
    const secret = await readSecret(flags);
    const server = new RendezvousServer({ listen, insecure, secret }, systemRuntime(console));
    for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => void server.close());
    await server.start();
  });
}
