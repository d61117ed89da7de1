import { defineConfig } from 'vitest/config';
import shared from '../../vitest.config.js';
import { onEachPath } from '../paths/projects.js';

/** Every file gives its namespaces the same names, so only one may run at a time. */
const configFor = (name: string) => ({
  ...shared,
  test: {
    ...shared.test,
    name,
    include: [`test/hosts/${name}.test.ts`],
    maxWorkers: 1,
    testTimeout: 60_000,
  },
});

export default defineConfig({
  test: {
    reporters: 'verbose',
    maxWorkers: 1,
    projects: [...onEachPath(configFor('hosts')), configFor('fast-path')],
  },
});
