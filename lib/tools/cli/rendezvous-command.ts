import { Option, type Command } from 'commander';
import { formatAddress } from '../../core/network/address.js';
import {
  DEFAULT_RENDEZVOUS,
  type RendezvousOptions,
} from '../../core/rendezvous/rendezvous-options.js';
import { RendezvousServer } from '../../core/rendezvous/rendezvous-server.js';
import { systemRuntime } from '../../core/runtime/runtime.js';
import { addSecretOptions, readSecurity, type SecretFlags } from './secret.js';

type Flags = SecretFlags & Pick<RendezvousOptions, 'listen' | 'advertise' | 'cluster' | 'access'>;

export function addRendezvousCommand(program: Command): void {
  const command = program
    .command('rendezvous')
    .description('run a rendezvous, where nodes find each other')
    .option('--listen <host:port>', 'address to listen on', formatAddress(DEFAULT_RENDEZVOUS))
    .option('--advertise <host:port>', "this member's entry in --cluster, if that is not --listen")
    .option('--cluster <addresses>', 'every member of the cluster, separated by commas')
    .addOption(
      new Option('--access <path>', 'the access file, which says who may do what').env(
        'KINO_ACCESS',
      ),
    );
  addSecretOptions(command).action(async ({ secretFile, credentialFile, ...flags }: Flags) => {
    const security = await readSecurity({ ...flags, secretFile, credentialFile });
    if (!flags.access !== !security.credential)
      throw new Error('Give both --access and KINO_CREDENTIAL or --credential-file, or neither.');
    const server = new RendezvousServer({ ...flags, ...security }, systemRuntime(console));
    for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => void server.close());
    await server.start();
  });
}
