import { defineConfig } from 'vitest/config';
import shared from '../../vitest.config.js';
import { onEachPath } from './projects.js';

const include = [
  'test/local/{adapters/nest/conformance,core/calls,node/processes}/*.test.ts',
  'test/paths/*.test.ts',
  'test/local/core/router/events/exit.test.ts',
];

export default defineConfig({
  test: {
    // Nest's TCP transport and the memory network have only one path, which `npm test` covers.
    testNamePattern: /^(?!.*\b(over|on) (tcp|memory)\b)/,
    projects: onEachPath({ ...shared, test: { ...shared.test, include } }),
  },
});
