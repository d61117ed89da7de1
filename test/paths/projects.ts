import type { ViteUserConfig } from 'vitest/config';

/** Two Vitest projects that run the tests of `config`: one on direct sockets, and one on ZeroMQ. */
export function onEachPath(config: ViteUserConfig) {
  return ['direct', 'zeromq'].map((name) => ({
    ...config,
    test: { ...config.test, name, env: { TEST_PATH: name }, setupFiles: ['test/paths/setup.ts'] },
  }));
}
