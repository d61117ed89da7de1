import { defineConfig } from 'vitest/config';
import shared from '../../vitest.config.js';

export default defineConfig({
  ...shared,
  test: {
    ...shared.test,
    include: ['test/hosts/*.test.ts'],
    exclude: [],
    reporters: 'verbose',
    testTimeout: 60_000,
  },
});
