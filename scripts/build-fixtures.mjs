// Builds the package, and then the programs that the tests run as processes of their own.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { root, tsc } from './tools.mjs';

await import('./build.mjs');
if (existsSync(join(root, 'test/fixtures/tsconfig.json'))) {
  await tsc('-p', 'test/fixtures', '--outDir', 'build/fixtures', '--noEmit', 'false');
}
