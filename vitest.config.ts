import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

export default defineConfig({
  resolve: {
    alias: [
      {
        find: /^nestjs-kino$/,
        replacement: fileURLToPath(new URL('lib/index.ts', import.meta.url)),
      },
    ],
  },
  test: {
    include: ['test/**/*.test.ts'],
    // It needs the npm registry, so it has a command of its own: `npm run test:package`.
    exclude: ['test/package/**'],
    // zeromq aborts the process when a worker thread that uses it is terminated.
    pool: 'forks',
    testTimeout: 30_000,
    hookTimeout: 30_000,
  },
});
