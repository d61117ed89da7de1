// Builds the last release from git into build/released, for the tests of a rolling upgrade. Its own
// fixtures are built beside it, and find it there under the package's name.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { root, tsc } from './tools.mjs';

const RELEASED = '529bcdc';
const folder = join(root, 'build/released');
const stamp = join(folder, RELEASED);

if (!existsSync(stamp)) {
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  const paths = ['lib', 'test/fixtures', 'package.json', 'tsconfig.json'];
  const input = execFileSync('git', ['archive', RELEASED, ...paths], {
    cwd: root,
    maxBuffer: 2 ** 26,
  });
  execFileSync('tar', ['-x', '-C', folder], { input });
  await tsc('-p', join(folder, 'lib'), '--outDir', join(folder, 'dist/esm'), '--noCheck');
  await tsc('-p', join(folder, 'test/fixtures'), '--noCheck');
  writeFileSync(stamp, '');
}
