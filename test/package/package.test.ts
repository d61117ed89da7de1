import { spawnSync } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { install, snapshot, type Project } from './project.js';

const STALE_FILE = 'dist/esm/stale.js';

/** As Nest's own starters for each version have it. npm adds the other peer dependencies. */
const SETUPS = {
  'Nest 12, ESM': { type: 'module', nest: '12', tools: { typescript: '6.0' } },
  'Nest 11, CommonJS': { type: 'commonjs', nest: '11', tools: { typescript: '5.9', jest: '30' } },
};

const CASES = (['a tarball', 'a git URL'] as const).flatMap((source) =>
  Object.entries(SETUPS).map(([name, setup]) => ({
    title: `${name}, from ${source}`,
    source,
    ...setup,
  })),
);

let folder: string;
let tarball: string;
let packed: string[];
const consumers = new Map<string, { project: Project; typeErrors: string; withoutPeers: string }>();
const printed = ({ stdout }: { stdout: string }) => stdout;

// Installing and compiling take nearly all the time, so the cases do both side by side.
beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), 'nestjs-kino-'));
  const { gitUrl, pack } = await snapshot(join(folder, 'repository'));
  ({ tarball, files: packed } = await pack(STALE_FILE));
  const installs = CASES.map(async ({ title, source, type, nest, tools }) => {
    const project = await install(await mkdtemp(join(folder, 'consumer-')), {
      type,
      dependencies: {
        'nestjs-kino': source === 'a tarball' ? `file:${tarball}` : gitUrl,
        '@nestjs/common': nest,
        '@nestjs/core': nest,
        '@nestjs/microservices': nest,
        '@nestjs/testing': nest,
        '@types/node': '20',
        ...tools,
      },
    });
    // The compiler emits in spite of errors, so the other tests can still run.
    const typeErrors = await project.run('npx --no -- tsc').then(() => '', String);
    const withoutPeers = await project.run('node optional/without-peers.cjs').then(printed, String);
    const peers = `@nestjs/terminus@${nest} @opentelemetry/api@1 pg@8`;
    await project.run(`npm install --no-audit --no-fund ${peers}`);
    consumers.set(title, { project, typeErrors, withoutPeers });
  });
  // If one fails, the others must end before their folders are removed.
  await Promise.allSettled(installs);
  await Promise.all(installs);
});

afterAll(() => rm(folder, { recursive: true, force: true }));

it('packs both builds with their typings, and nothing stale or private', () => {
  for (const format of ['esm', 'cjs']) {
    expect(packed).toContain(`dist/${format}/index.js`);
    expect(packed).toContain(`dist/${format}/index.d.ts`);
  }
  expect(packed).toContain('LICENSE');
  expect(packed).toContain('sidecar.openapi.json');
  expect(packed).toContain('docs/guide.md');
  expect(packed).not.toContain(STALE_FILE);
  const allowed =
    /^(dist\/(esm|cjs)\/|docs\/|(package\.json|sidecar\.openapi\.json|LICENSE|README\.md|CHANGELOG\.md)$)/;
  expect(packed.filter((file) => !allowed.test(file))).toEqual([]);
});

it.each([
  ['publint', ['--strict'], 'All good'],
  ['attw', [], 'No problems found'],
])('is clean by %s', (tool, flags, verdict) => {
  const { status, stdout } = spawnSync('npx', ['--no', '--', tool, ...flags, tarball], {
    encoding: 'utf8',
  });
  expect(stdout).toContain(verdict);
  expect(status).toBe(0);
});

for (const { title, tools } of CASES) {
  describe(title, () => {
    it('type-checks a consumer, and the shipped typings with it', () => {
      expect(consumers.get(title)!.typeErrors).toBe('');
    });

    it('makes calls through `npx kino rendezvous`, and exits by itself', async () => {
      const { project } = consumers.get(title)!;
      const line = await project.serve('npx --no kino rendezvous --listen 127.0.0.1:0');
      expect(line).toMatch(/^Rendezvous listening on 127\.0\.0\.1:\d+$/);
      const { stdout } = await project.run(`node out/main.js ${line.split(' ').at(-1)}`);
      expect(stdout).toContain('The sum is 15, and a parcel from shop reached Oslo.');
    });

    it('loads its main entry and its test network with no optional peer installed', () => {
      expect(consumers.get(title)!.withoutPeers).toBe('function function\n');
    });

    it('type-checks and runs every subpath export', async () => {
      const { project } = consumers.get(title)!;
      await project.run('npx --no -- tsc -p optional');
      const { stdout } = await project.run('node optional/out/subpaths.js');
      expect(JSON.parse(stdout)).toEqual({
        reply: 'pong',
        health: {
          kino: {
            status: 'down',
            message: 'No handler for absent.',
            missingRoutes: ['absent'],
            rendezvous: 'connected',
          },
        },
        refusal: 404,
        etcd: true,
      });
    });

    if ('jest' in tools) {
      it('works under jest, in several test files of one process', async () => {
        const { project } = consumers.get(title)!;
        const { stderr } = await project.run('npx --no -- jest --runInBand --no-colors');
        expect(stderr).toMatch(/Test Suites: 3 passed, 3 total\nTests: +8 passed, 8 total/);
        expect(stderr).not.toContain('did not exit');
      });
    }
  });
}
