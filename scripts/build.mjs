// Makes dist/ match lib/ and dashboard/, installing dependencies first if they are missing. The
// package is built twice: ESM for Node, and CommonJS for jest, which cannot require ESM.
import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { installIfMissing, root, tsc } from './tools.mjs';

const SOURCES = [
  'lib',
  'dashboard',
  'scripts',
  'tsconfig.json',
  'package.json',
  'package-lock.json',
];
const stamp = join(root, 'build/dist.sha256');

await installIfMissing();
const sources = hashOf(SOURCES);
const isCurrent =
  fs.existsSync(stamp) && fs.readFileSync(stamp, 'utf8') === sources + hashOf(['dist']);
// A current dist/ is left alone: other processes, such as running tests, may be loading it.
if (!isCurrent) await build();

/** Compiles into an empty folder that then replaces dist/, so no stale file survives. */
async function build() {
  fs.mkdirSync(join(root, 'build'), { recursive: true });
  const fresh = join(root, `build/dist-${process.pid}`);
  process.on('exit', () => fs.rmSync(fresh, { recursive: true, force: true }));
  // Not at the top, where esbuild may not be installed yet.
  const { buildDashboard } = await import('./build-dashboard.mjs');
  await Promise.all([
    buildDashboard(join(fresh, 'esm/tools/dashboard/page')),
    tsc('-p', 'lib/tsconfig.json', '--outDir', join(fresh, 'esm')),
    // The sources are the same, so one type check is enough.
    tsc('-p', 'lib/tsconfig.cjs.json', '--outDir', join(fresh, 'cjs'), '--noCheck'),
  ]);
  fs.writeFileSync(join(fresh, 'cjs/package.json'), '{ "type": "commonjs" }\n');
  fs.chmodSync(join(fresh, 'esm/tools/cli/main.js'), 0o755);
  fs.rmSync(join(root, 'dist'), { recursive: true, force: true });
  fs.renameSync(fresh, join(root, 'dist'));
  fs.writeFileSync(stamp, sources + hashOf(['dist']));
}

function hashOf(paths) {
  const hash = createHash('sha256');
  for (const file of paths.flatMap(filesIn)) {
    hash.update(`${file}\0`).update(fs.readFileSync(join(root, file)));
  }
  return hash.digest('hex');
}

function filesIn(path) {
  const stats = fs.statSync(join(root, path), { throwIfNoEntry: false });
  if (!stats?.isDirectory()) return stats ? [path] : [];
  const names = fs.readdirSync(join(root, path)).toSorted();
  return names.flatMap((name) => filesIn(join(path, name)));
}
