import { readFileSync } from 'node:fs';
import { expect, it } from 'vitest';

const read = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');
const manifest = JSON.parse(read('package.json'));

it.each(['README.md', 'docs/migration.md'])(
  '%s installs the package before `npx kino`, which would otherwise fetch another one',
  (page) => {
    const [before] = read(page).split('npx kino');
    expect(before).toMatch(/^npm install nestjs-kino .*class-transformer/m);
  },
);

it('admits only versions of Node that can require an ES module', () => {
  expect(manifest.engines.node).toBe('^20.19.0 || >=22.12.0');
});

it('admits each reflect-metadata that Nest does', () => {
  const nest = JSON.parse(read('node_modules/@nestjs/core/package.json'));
  expect(manifest.peerDependencies['reflect-metadata']).toBe(
    nest.peerDependencies['reflect-metadata'],
  );
});
