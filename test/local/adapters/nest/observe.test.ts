import { join } from 'node:path';
import { build } from 'esbuild';
import { beforeAll, describe, expect, it } from 'vitest';
import type { ObservedSettings } from '../../../fixtures/observed-app.js';
import { startFixture } from '../../../support/processes.js';

const root = join(import.meta.dirname, '../../../..');

const WITHOUT_HANDLERS = {
  unawaited: Array.from({ length: 6 }, () => 'TOO_LARGE'),
  providers: {
    areProxied: true,
    doubled: 42,
    isOneNode: true,
    rendezvous: ['127.0.0.1:7400', true],
    bridge: ['from', 'to'],
    health: 'up',
  },
  'call?pattern=absent': {
    statusCode: 503,
    message: 'Service Unavailable',
    code: 'NO_ROUTE',
    mayHaveRun: false,
  },
};

// For ES2020 a bundler rewrites private fields, so that no class's source text shows any.
describe.each(['es2023', 'es2020'])('behind @nestjs/observe, minified for %s', (target) => {
  const bundle = `observed-app.${target}`;

  beforeAll(async () => {
    await build({
      entryPoints: [join(root, 'build/fixtures/observed-app.js')],
      outfile: join(root, `build/fixtures/${bundle}.js`),
      alias: {
        'nestjs-kino': join(root, 'dist/esm/index.js'),
        'nestjs-kino/terminus': join(root, 'dist/esm/adapters/terminus/index.js'),
        'nestjs-kino/testing': join(root, 'dist/esm/adapters/testing/index.js'),
      },
      packages: 'external',
      bundle: true,
      minify: true,
      format: 'esm',
      platform: 'node',
      target,
    });
  });

  async function answersOf(settings: ObservedSettings) {
    const child = startFixture(bundle, settings);
    const answers = await child.report('answers');
    expect(await child.exited).toEqual({ code: 0, signal: null });
    return answers;
  }

  it('keeps tenants apart, and every provider works', async () => {
    expect(await answersOf({ hasHandlers: true })).toEqual({
      ...WITHOUT_HANDLERS,
      'call?pattern=nested': {
        statusCode: 502,
        message: 'Bad Gateway',
        code: 'NO_ROUTE',
        mayHaveRun: true,
      },
      tenants: ['globex', 'globex', 'globex', 'GLOBEX', 'acme', 'nobody'],
    });
  });

  it('starts a hybrid app that has no handlers', async () => {
    expect(await answersOf({ hasHandlers: false })).toEqual(WITHOUT_HANDLERS);
  });
});
