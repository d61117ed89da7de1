import type { Command } from 'commander';
import { formatAddress } from '../../core/network/address.js';
import {
  DEFAULT_RENDEZVOUS,
  type RendezvousOptions,
} from '../../core/rendezvous/rendezvous-options.js';
import { RendezvousServer } from '../../core/rendezvous/rendezvous-server.js';
import { systemRuntime } from '../../core/runtime/runtime.js';
import { addSecretOptions, readSecret, type SecretFlags } from './secret.js';

type Flags = SecretFlags & Pick<RendezvousOptions, 'listen' | 'advertise' | 'cluster'>;

export function addRendezvousCommand(program: Command): void {
  const command = program
    .command('rendezvous')
    .description('run a rendezvous, where nodes find each other')
    .option('--listen <host:port>', 'address to listen on', formatAddress(DEFAULT_RENDEZVOUS))
    .option('--advertise <host:port>', "this member's entry in --cluster, if that is not --listen")
    .option('--cluster <addresses>', 'every member of the cluster, separated by commas');
  addSecretOptions(command).action(async ({ secretFile, ...flags }: Flags) => {
    const secret = await readSecret({ secretFile });
    const server = new RendezvousServer({ ...flags, secret }, systemRuntime(console));
    for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => void server.close());
    await server.start();
  });
}
