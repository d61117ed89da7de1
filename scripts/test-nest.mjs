// Runs the suites that depend on Nest's behaviour against the lowest and the highest version that
// `peerDependencies` admits of each major. Arguments narrow it: `npm run test:nest -- 11-lowest`.
import { exec } from 'node:child_process';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { root, vitest } from './tools.mjs';

const SUITES = Object.entries({
  'adapters/nest': 'conformance filters internals object-patterns preview version without-init',
  'core/actors':
    'hosts interceptors keys mailboxes partitions receipts subscriptions timers wildcards',
  features: 'threads',
}).flatMap(([folder, names]) => names.split(' ').map((name) => `test/local/${folder}/${name}`));
const PACKAGES = ['common', 'core', 'microservices', 'platform-express', 'testing'].map(
  (name) => `@nestjs/${name}`,
);
const COPIED = [
  'lib',
  'test',
  'dist',
  'build/fixtures',
  'package.json',
  'tsconfig.json',
  'vitest.config.ts',
];

const { peerDependencies } = manifestOf(root);
const wanted = process.argv.slice(2);
const folder = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'nestjs-kino-')));
process.on('exit', () => fs.rmSync(folder, { recursive: true, force: true }));
// Each project below installs only Nest, and finds every other package in this parent folder.
fs.symlinkSync(join(root, 'node_modules'), join(folder, 'node_modules'), 'junction');

const ranges = peerDependencies['@nestjs/core'].split('||').map((range) => range.trim());
const [projects] = await Promise.all([
  Promise.all(ranges.map(installEndsOf)),
  import('./build-fixtures.mjs'),
]);
if (projects.flat().length === 0) throw new Error(`No project is named ${wanted.join(' or ')}.`);
for (const { name, path, installed } of projects.flat()) {
  for (const part of COPIED) fs.cpSync(join(root, part), join(path, part), { recursive: true });
  console.error(`Nest ${name}:`, installed);
}

// One run takes all the projects, so that one's tests use the time in which another's wait.
const config = {
  projects: projects.flat().map(({ name, path }) => ({
    extends: join(path, 'vitest.config.ts'),
    root: path,
    test: { name },
  })),
  // Nest's own TCP transport is the reference only at the locked version: older ones have bugs.
  testNamePattern: '^(?!.*over tcp)',
};
fs.writeFileSync(
  join(folder, 'vitest.config.mjs'),
  `export default ${JSON.stringify({ test: config })};`,
);
await vitest('run', '--root', folder, '--maxWorkers=300%', ...SUITES);

/** Installs the two ends of a range, each in a project of its own. */
async function installEndsOf(range) {
  const [major] = /\d+/.exec(range);
  // `npm install` picks the highest itself: `npm view` can list a release that it cannot see yet.
  const ends = { [`${major}-lowest`]: lowestOf, [`${major}-highest`]: () => range };
  return Promise.all(
    Object.entries(ends)
      .filter(([name]) => wanted.length === 0 || wanted.includes(name))
      .map(async ([name, versionOf]) => {
        const path = join(folder, name);
        const specs = await Promise.all(
          PACKAGES.map(async (each) => `"${each}@${await versionOf(each, range)}"`),
        );
        fs.mkdirSync(path);
        fs.writeFileSync(join(path, 'package.json'), '{}');
        const flags = '--save-exact --legacy-peer-deps --ignore-scripts --no-audit --no-fund';
        await npm(`install --prefix . ${flags} ${specs.join(' ')}`, path);
        return { name, path, installed: manifestOf(path).dependencies };
      }),
  );
}

/** Nest does not publish every package at every version, so each has its own lowest in a range. */
async function lowestOf(name, range) {
  const { stdout } = await npm(`view "${name}@${range}" version --json`, folder);
  return [JSON.parse(stdout)]
    .flat()
    .toSorted(new Intl.Collator('en', { numeric: true }).compare)[0];
}

function manifestOf(path) {
  return JSON.parse(fs.readFileSync(join(path, 'package.json'), 'utf8'));
}

function npm(command, cwd) {
  return promisify(exec)(`npm ${command}`, { cwd });
}
