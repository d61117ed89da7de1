import { fileURLToPath } from 'node:url';
import { Child } from '../support/processes.js';

const built = (path: string) =>
  fileURLToPath(new URL(`../../build/released/${path}`, import.meta.url));

/** Runs a fixture of the last release, on that release. */
export function startReleased(name: string, settings: object) {
  return new Child(built(`build/fixtures/${name}.js`), [JSON.stringify(settings)]);
}

/** Runs the `kino` command of the last release. */
export function startReleasedKino(args: string[], env?: NodeJS.ProcessEnv) {
  return new Child(built('dist/esm/cli/main.js'), args, env);
}

export async function startReleasedRendezvous(secret: string | undefined) {
  const args = ['rendezvous', '--listen', '127.0.0.1:0'];
  const child = startReleasedKino(args, secret ? { KINO_SECRET: secret } : {});
  const [, address] = await child.line(/listening on (\S+)/);
  return { address: address! };
}
