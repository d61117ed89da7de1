import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build, type BuildOptions } from 'esbuild';
import ts from 'typescript';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { SPLITTER_SCRIPT } from '../../../lib/core/network/zmq/splitter.js';
import { EXTERNAL, REQUIRE_IN_ESM } from '../../support/bundling.js';
import { Child } from '../../support/processes.js';

const root = join(import.meta.dirname, '../../..');
let folder: string;

beforeAll(() => {
  // Inside the repository, so that a bundle finds the packages that it leaves out.
  mkdirSync(join(root, 'build'), { recursive: true });
  folder = mkdtempSync(join(root, 'build/whole-app-'));
});
afterAll(() => rmSync(folder, { recursive: true }));

it.each<[string, string, BuildOptions]>([
  ['keeps names', 'main.mjs', { format: 'esm', keepNames: true, banner: REQUIRE_IN_ESM }],
  [
    'is minified, in older syntax',
    'main.cjs',
    { format: 'cjs', minify: true, supported: { 'object-rest-spread': false } },
  ],
])(
  'runs worker threads and takes two secrets in a bundle that %s',
  async (_, name, options) => {
    const outfile = join(folder, name);
    await build({
      entryPoints: [join(import.meta.dirname, 'app.ts')],
      outfile,
      bundle: true,
      platform: 'node',
      target: 'node20',
      external: EXTERNAL,
      alias: { 'nestjs-kino': join(root, 'lib/index.ts') },
      tsconfig: join(root, 'tsconfig.json'),
      lineLimit: 200,
      logLevel: 'error',
      ...options,
    });
    const app = new Child(outfile, ['fold', 'staple']);
    expect(await app.exited, app.stderr.join('\n')).toEqual({ code: 0, signal: null });
    expect(app.stdout.filter((line) => !line.includes('[Kino]'))).toEqual([
      'main runs',
      'fold on a worker',
      'staple on a worker',
    ]);
  },
  120_000,
);

it("has no type error in the splitter's script, which the compiler sees only as text", () => {
  const file = join(folder, 'splitter.js');
  writeFileSync(file, `${SPLITTER_SCRIPT}\nexport {};`);
  const program = ts.createProgram([file], {
    allowJs: true,
    checkJs: true,
    strict: true,
    noEmit: true,
    skipLibCheck: true,
    types: ['node'],
  });
  const problems = ts.getPreEmitDiagnostics(program);
  expect(problems.map(({ messageText }) => messageText)).toEqual([]);
}, 120_000);
