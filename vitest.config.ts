import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

const inRoot = (path: string) => fileURLToPath(new URL(path, import.meta.url));
const { exports } = JSON.parse(readFileSync(inRoot('package.json'), 'utf8'));

export default defineConfig({
  resolve: {
    // Each entry point of the package stands for its source.
    alias: Object.entries<any>(exports)
      .filter(([, entry]) => entry.import)
      .map(([subpath, entry]) => ({
        find: new RegExp(`^nestjs-kino${subpath.slice(1)}$`),
        replacement: inRoot(entry.import.default.replace(/dist\/esm(.*)js$/, 'lib$1ts')),
      })),
  },
  test: {
    // The other folders need more than Node, so each has a configuration of its own.
    include: ['test/{local,project,simulation}/**/*.test.ts'],
    // The processes that tests start all load Nest, which they then need not compile again.
    env: { NODE_COMPILE_CACHE: inRoot('build/compile-cache') },
    // zeromq aborts the process when a worker thread that uses it is terminated.
    pool: 'forks',
    // Most tests wait on sockets and timers, so more of them run at once than there are cores.
    maxWorkers: Math.ceil(1.5 * availableParallelism()),
    testTimeout: 30_000,
    hookTimeout: 30_000,
  },
});
