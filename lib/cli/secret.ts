import { readFile } from 'node:fs/promises';
import { Option, type Command } from 'commander';
import type { SecurityOptions } from '../network/security.js';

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

/** `KINO_PREVIOUS_SECRET` is for while a network changes its secret. */
export async function readSecret({ secretFile }: SecretFlags): Promise<SecurityOptions['secret']> {
  const { KINO_SECRET, KINO_PREVIOUS_SECRET } = process.env;
  const current = secretFile === undefined ? KINO_SECRET : await readFile(secretFile, 'utf8');
  return current !== undefined && KINO_PREVIOUS_SECRET ? [current, KINO_PREVIOUS_SECRET] : current;
}
