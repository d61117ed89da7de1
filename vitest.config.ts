import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

const lib = fileURLToPath(new URL('lib/', import.meta.url));

export default defineConfig({
  resolve: {
    alias: [
      {
        find: /^nestjs-kino$/,
        replacement: `${lib}index.ts`,
      },
      { find: /^nestjs-kino\/(\w+)$/, replacement: `${lib}$1/index.ts` },
    ],
  },
  test: {
    include: ['test/**/*.test.ts'],
    // These need the npm registry, etcd, PostgreSQL, network namespaces, Chromium and git history, so each has its own command.
    exclude: [
      'test/package/**',
      'test/etcd/**',
      'test/postgres/**',
      'test/hosts/**',
      'test/dashboard/browser/**',
      'test/upgrade/**',
      // This checks the set-up of `npm run test:paths`.
      'test/paths/**',
    ],
    // zeromq aborts the process when a worker thread that uses it is terminated.
    pool: 'forks',
    // Most tests wait on sockets and timers, so more of them run at once than there are cores.
    maxWorkers: '150%',
    testTimeout: 30_000,
    hookTimeout: 30_000,
  },
});
