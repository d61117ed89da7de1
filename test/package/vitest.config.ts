import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    dir: import.meta.dirname,
    include: ['*.test.ts'],
    reporters: 'verbose',
    testTimeout: 120_000,
    // Installing from a git URL installs the development tools too, and builds.
    hookTimeout: 600_000,
  },
});
