// Bundles the dashboard's page with its libraries, so that they are no dependency of the package.
import * as fs from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { root } from './tools.mjs';

// dagre comes with graphlib inside it.
const BUNDLED = ['@dagrejs/dagre', '@dagrejs/graphlib', 'uplot'];
const NOTICE = `/*! Includes parts of ${BUNDLED.join(', ')}. Their licences are in licenses.txt. */`;

export async function buildDashboard(outdir) {
  await build({
    absWorkingDir: root,
    entryPoints: ['dashboard/main.ts', 'dashboard/style.css'],
    outdir,
    bundle: true,
    format: 'esm',
    target: ['chrome111', 'firefox115', 'safari16.4'],
    minify: true,
    legalComments: 'none',
    banner: { js: NOTICE, css: NOTICE },
    logLevel: 'warning',
  });
  for (const file of ['index.html', 'icon.svg']) {
    fs.copyFileSync(join(root, 'dashboard', file), join(outdir, file));
  }
  const licences = BUNDLED.map(
    (name) => `${name}\n\n${fs.readFileSync(join(root, 'node_modules', name, 'LICENSE'), 'utf8')}`,
  );
  fs.writeFileSync(join(outdir, 'licenses.txt'), licences.join('\n\n'));
}
