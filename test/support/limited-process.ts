import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';

/** As `startFixture`, but the process may have only `limit` file descriptors open. */
export function startLimitedFixture<Settings>(name: string, settings: Settings, limit = 256) {
  const file = fileURLToPath(new URL(`../../build/fixtures/${name}.js`, import.meta.url));
  const command = [process.execPath, file, JSON.stringify(settings)];
  const child = spawn('sh', ['-c', `ulimit -n ${limit} && exec "$@"`, 'sh', ...command], {
    stdio: ['pipe', 'ignore', 'inherit'],
  });
  const exited = once(child, 'exit').then(([code, signal]) => ({ code, signal }));
  function stop(signal: NodeJS.Signals) {
    child.kill(signal);
    return exited;
  }
  onTestFinished(async () => void (await stop('SIGKILL')));
  return { stop };
}
