import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { build, type BuildOptions, type Plugin } from 'esbuild';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { EXTERNAL, REQUIRE_IN_ESM } from '../../../support/bundling.js';
import { failureOf } from '../../../support/waiting.js';

const root = fileURLToPath(new URL('../../../../', import.meta.url));
const app = join(root, 'test/local/adapters/classes/bundled-app.ts');
/** What rspack and webpack prefer, which gives the app the ES build of class-transformer. */
const ES_BUILD_FIRST = { mainFields: ['module', 'main'] };
const DEPENDENCIES_OUTSIDE = { packages: 'external' } as const;

let folder: string;

beforeAll(() => {
  // Inside the repository, so that a bundle finds the packages that it leaves out.
  mkdirSync(join(root, 'build'), { recursive: true });
  folder = mkdtempSync(join(root, 'build/bundles-'));
  for (const part of ['package.json', 'cjs']) {
    cpSync(
      join(root, 'node_modules/class-transformer', part),
      join(folder, 'node_modules/second', part),
      { recursive: true },
    );
  }
});
afterAll(() => rmSync(folder, { recursive: true }));

/** Gives the app's classes their decorators from a second copy of class-transformer. */
function secondCopy({ external }: { external: boolean }): Plugin {
  const path = join(folder, 'node_modules/second/cjs/index.js');
  return {
    name: 'second-copy',
    setup: (bundler) =>
      bundler.onResolve({ filter: /^class-transformer$/ }, ({ importer }) =>
        importer === app ? { path, external } : undefined,
      ),
  };
}

async function bundleAndRun(options: BuildOptions) {
  const outfile = join(folder, 'main.mjs');
  await build({
    entryPoints: [app],
    outfile,
    bundle: true,
    platform: 'node',
    format: 'esm',
    target: 'node20',
    external: EXTERNAL,
    alias: { 'nestjs-kino': join(root, 'lib/index.ts') },
    banner: REQUIRE_IN_ESM,
    // Node prints the line that throws, and a whole minified bundle would crowd out the error.
    lineLimit: 200,
    logLevel: 'error',
    ...options,
  });
  const { stdout } = await promisify(execFile)(process.execPath, [outfile]);
  return JSON.parse(stdout);
}

describe("class-transformer's decorators", () => {
  const result = { sent: { user: { user_name: 'ada' } }, handled: { isUser: true, name: 'ada!' } };

  it.each<[string, () => BuildOptions]>([
    ['a minified bundle', () => ({ minify: true })],
    ['a minified bundle that has its ES build', () => ({ ...ES_BUILD_FIRST, minify: true })],
    [
      'a second installed copy',
      () => ({ ...DEPENDENCIES_OUTSIDE, plugins: [secondCopy({ external: true })] }),
    ],
    [
      'a second copy beside a bundle',
      () => ({ ...ES_BUILD_FIRST, plugins: [secondCopy({ external: true })] }),
    ],
  ])('work in %s, without and with a ValidationPipe', async (_, options) => {
    expect(await bundleAndRun(options())).toEqual([result, result]);
  });

  it.each<[string, BuildOptions]>([
    ['a second copy', { minify: true }],
    ['a second copy and the ES build', ES_BUILD_FIRST],
    ['a copy, while the package uses an installed one', DEPENDENCIES_OUTSIDE],
  ])('stop the app from starting if its bundle holds %s', async (_, options) => {
    const plugins = [secondCopy({ external: false })];
    const { stdout, stderr } = await failureOf(bundleAndRun({ ...options, plugins }));
    expect(stdout).toBe('');
    expect(stderr).toContain(
      'main.mjs bundles a copy of class-transformer that nestjs-kino cannot',
    );
  });
});
