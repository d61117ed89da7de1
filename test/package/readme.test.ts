import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { Project, snapshot } from './project.js';

const readme = await readFile(join(import.meta.dirname, '../../README.md'), 'utf8');
const example = readme.slice(0, readme.indexOf('\n## '));
const files = [...example.matchAll(/ as `(.+)`:\n\n```ts\n([^]*?)```/g)];
const commands = [...example.matchAll(/```sh\n([^]*?)\n```/g)].flatMap(([, block]) =>
  block!.split('\n').map((line) => line.replace(/ +#.*/, '')),
);

let folder: string;
let tarball: string;

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), 'nestjs-kino-'));
  ({ tarball } = await (await snapshot(join(folder, 'repository'))).pack('dist/stale.js'));
});

afterAll(() => rm(folder, { recursive: true, force: true }));

// Two things differ from what a reader does: the package is this tarball, and the port is a free one.
it("runs the README's example as pasted into an empty folder", async () => {
  const project = new Project(join(folder, 'example'));
  await mkdir(project.path);
  const [compile, rendezvous, service, caller] = commands.slice(-4);
  for (const command of commands.slice(0, -4))
    await project.run(command.replace(' nestjs-kino ', ` ${tarball} `));

  const address = (await project.serve(`${rendezvous} --listen 127.0.0.1:0`)).split(' ').at(-1)!;
  for (const [, name, code] of files)
    await writeFile(join(project.path, name!), code!.replaceAll('127.0.0.1:7400', address));
  await project.run(compile!);
  await project.serve(service!);

  expect((await project.run(caller!)).stdout).toMatch(/^6$/m);
}, 300_000);
