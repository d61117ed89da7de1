import { fileURLToPath } from 'node:url';
import { Child } from '../support/processes.js';

const built = (path: string) =>
  fileURLToPath(new URL(`../../build/released/${path}`, import.meta.url));

/** Runs a fixture of the last release, on that release. */
export function startReleased(name: string, settings: object) {
  return new Child(built(`build/fixtures/${name}.js`), [JSON.stringify(settings)]);
}

export async function startReleasedRendezvous(secret: string | undefined) {
  const args = ['rendezvous', '--listen', '127.0.0.1:0'];
  const child = new Child(
    built('dist/esm/cli/main.js'),
    args,
    secret ? { KINO_SECRET: secret } : {},
  );
  const [, address] = await child.line(/listening on (\S+)/);
  return { address: address! };
}
