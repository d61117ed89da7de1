import { Option, type Command } from 'commander';
import type { SecurityOptions } from '../../core/network/security.js';
import { readText } from './text-input.js';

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
  if (secretFile === '')
    throw new Error('KINO_SECRET_FILE or --secret-file is empty. Name a file, or leave it out.');
  const current =
    secretFile === undefined
      ? KINO_SECRET
      : await readText(secretFile, `the secret file ${secretFile}`);
  if (current?.trim() === '') {
    const source = secretFile === undefined ? 'KINO_SECRET' : `The secret file ${secretFile}`;
    throw new Error(`${source} is empty. Put the secret in it, or leave it out.`);
  }
  if (current?.includes('\0'))
    throw new Error(`The secret file ${secretFile} is not text. Save it as UTF-8.`);
  return current !== undefined && KINO_PREVIOUS_SECRET ? [current, KINO_PREVIOUS_SECRET] : current;
}
