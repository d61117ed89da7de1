import { defineConfig } from 'vitest/config';
import base from '../../vitest.config.js';

// The tests of durable messages again, on a real server, and those that need one.
export default defineConfig({
  ...base,
  test: {
    ...base.test,
    include: ['test/local/features/durable/*.test.ts', 'test/postgres/*.test.ts'],
    globalSetup: ['test/postgres/start-server.ts'],
    maxWorkers: 2,
  },
});
