import { Option, type Command } from 'commander';
import type { SecurityOptions } from '../../core/network/security.js';
import { readText } from '../../core/runtime/text-input.js';

export interface SecretFlags {
  secretFile?: string;
  credentialFile?: string;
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
    .addOption(
      new Option(
        '--credential-file <path>',
        'file that holds the credential; or set KINO_CREDENTIAL',
      ).env('KINO_CREDENTIAL_FILE'),
    )
    .option('--insecure', 'allow listening beyond loopback without a secret');
}

/** `KINO_PREVIOUS_SECRET` is for while a network changes its secret. */
export async function readSecurity(flags: SecretFlags): Promise<SecurityOptions> {
  const { KINO_PREVIOUS_SECRET: previous } = process.env;
  const current = await readPrivate('secret', flags.secretFile);
  const credential = await readPrivate('credential', flags.credentialFile);
  if (credential !== undefined && current === undefined)
    throw new Error('A credential needs the secret too. Set KINO_SECRET or --secret-file.');
  const secret = current !== undefined && previous ? ([current, previous] as const) : current;
  return { secret, credential, insecure: flags.insecure };
}

async function readPrivate(
  what: 'secret' | 'credential',
  file: string | undefined,
): Promise<string | undefined> {
  const variable = `KINO_${what.toUpperCase()}`;
  if (file === '')
    throw new Error(`${variable}_FILE or --${what}-file is empty. Name a file, or leave it out.`);
  const text =
    file === undefined ? process.env[variable] : await readText(file, `the ${what} file ${file}`);
  if (text?.trim() === '') {
    const source = file === undefined ? variable : `The ${what} file ${file}`;
    throw new Error(`${source} is empty. Put the ${what} in it, or leave it out.`);
  }
  if (text?.includes('\0'))
    throw new Error(`The ${what} file ${file} is not text. Save it as UTF-8.`);
  return text;
}

/** Like the secret, a token has no flag: it would show in the list of processes. A file outranks the variable. */
export async function readToken(
  variable: string,
  file: string | undefined,
): Promise<string | undefined> {
  return (
    file === undefined ? process.env[variable] : await readText(file, `the token file ${file}`)
  )?.trim();
}
