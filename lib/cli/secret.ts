import { readFile } from 'node:fs/promises';
import { Option, type Command } from 'commander';

export interface SecretFlags {
  secretFile?: string;
  insecure?: boolean;
}

/** A secret on the command line would show in the list of processes, so there is no flag for one. */
export function addSecretOptions(command: Command): Command {
  return command
    .addOption(
      new Option('--secret-file <path>', 'file that holds the secret; or set KINO_SECRET').env(
        'KINO_SECRET_FILE',
      ),
    )
    .option('--insecure', 'allow listening beyond loopback without a secret');
}

export async function readSecret({ secretFile }: SecretFlags): Promise<string | undefined> {
  return secretFile === undefined ? process.env.KINO_SECRET : readFile(secretFile, 'utf8');
}
