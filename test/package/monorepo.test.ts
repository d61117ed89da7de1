import { cp, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { Project, snapshot } from './project.js';

const APPS = ['depot', 'shop', 'reported'];
const SECRET = 'the secret that is going out';

/** As `nest generate app` leaves a project of each version, and the ways to build it. */
const SETUPS = [
  {
    nest: '12',
    type: 'module',
    compilerOptions: { builder: 'rspack' },
    packages: {
      'reflect-metadata': '0.2',
      typescript: '6.0',
      '@rspack/core': '2',
      'webpack-node-externals': '3',
    },
    builds: {
      'by default': '',
      'minified, with its dependencies': '--rspackPath minify.cjs --bundle-dependencies',
    },
  },
  {
    nest: '11',
    type: 'commonjs',
    compilerOptions: { webpack: true },
    // The oldest reflect-metadata that Nest admits.
    packages: { 'reflect-metadata': '0.1.12', typescript: '5.9', 'ts-loader': '9' },
    builds: { 'by default': '', minified: '--webpackPath minify.cjs' },
  },
];

let folder: string;
let tarball: string;

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), 'nestjs-kino-'));
  ({ tarball } = await (await snapshot(join(folder, 'repository'))).pack('dist/stale.js'));
});

afterAll(() => rm(folder, { recursive: true, force: true }));

/** The packages of the README's install line, with the tarball for this one and Nest's at `nest`. */
async function readmePackages(nest: string) {
  const readme = await readFile(join(import.meta.dirname, '../../README.md'), 'utf8');
  const names = /^npm install (.*)$/m.exec(readme)![1]!.split(' ');
  const versions = { 'nestjs-kino': `file:${tarball}`, '@nestjs/microservices': nest };
  return Object.fromEntries(names.map((name) => [name, Reflect.get(versions, name) ?? '*']));
}

describe.each(SETUPS)('a monorepo of Nest CLI $nest', (setup) => {
  const { nest, type, compilerOptions, packages, builds } = setup;
  let project: Project;

  beforeAll(async () => {
    project = new Project(join(folder, nest));
    await cp(join(import.meta.dirname, 'monorepo'), project.path, { recursive: true });
    // The main.ts of an ES project awaits at its top level, which changes how a bundle is evaluated.
    for (const app of type === 'module' ? APPS : []) {
      const main = join(project.path, `apps/${app}/src/main.ts`);
      await writeFile(main, (await readFile(main, 'utf8')).replace('void boot', 'await boot'));
    }
    const write = (file: string, value: object) =>
      writeFile(join(project.path, file), JSON.stringify(value));
    const projects = APPS.map((name) => [
      name,
      { type: 'application', root: `apps/${name}`, sourceRoot: `apps/${name}/src` },
    ]);
    await write('nest-cli.json', {
      monorepo: true,
      compilerOptions: { ...compilerOptions, tsConfigPath: 'tsconfig.json' },
      projects: Object.fromEntries(projects),
    });
    await write('package.json', {
      private: true,
      type,
      dependencies: {
        '@nestjs/cli': nest,
        '@nestjs/common': nest,
        '@nestjs/core': nest,
        '@sentry/nestjs': '11',
        '@types/node': '20',
        rxjs: '7',
        ...packages,
        ...(await readmePackages(nest)),
      },
    });
    // Like Yarn, this adds no peer dependency, so the README must name each that a new project lacks.
    await project.run('npm install --legacy-peer-deps --no-audit --no-fund');
  });

  it('has versions that this package admits', async () => {
    await project.run('npm ls --legacy-peer-deps=false reflect-metadata class-transformer');
  });

  it.each(Object.entries(builds))(
    'runs typed messages, worker threads and two secrets when built %s',
    async (_, flags) => {
      for (const app of ['depot', 'shop'])
        await project.run(`npx --no -- nest build ${app} ${flags}`);
      const bundle = await readFile(join(project.path, 'dist/apps/depot/main.js'), 'utf8');
      expect(bundle.includes('class LabelsController')).toBe(!flags.includes('minify'));

      await writeFile(join(project.path, 'secret'), SECRET);
      const line = await project.serve(
        'npx --no -- kino rendezvous --listen 127.0.0.1:0 --secret-file secret',
      );
      const rendezvous = /127\.0\.0\.1:\d+/.exec(line)![0];
      expect(await project.serve(`node dist/apps/depot/main.js ${rendezvous}`)).toBe(
        'The depot is open.',
      );
      const { stdout } = await project.run(`node dist/apps/shop/main.js ${rendezvous}`);
      expect(JSON.parse(stdout)).toEqual({
        to: { city: 'Oslo' },
        isAddress: true,
        price: 6,
        isMainThread: false,
      });
    },
    300_000,
  );

  it('carries errors to callers, and reports them to Sentry too', async () => {
    await project.run('npx --no -- nest build reported');
    const outcomeOf = async (filters: string) =>
      JSON.parse((await project.run(`node dist/apps/reported/main.js ${filters}`)).stdout);
    const answers = [404, 'Internal server error', 'TIMEOUT'];
    expect(await outcomeOf('both')).toEqual({ answers, reported: ['A bug'] });
    expect(await outcomeOf('subclass')).toEqual({
      answers,
      reported: ['A bug', 'A nested call was late'],
    });
  }, 300_000);
});
