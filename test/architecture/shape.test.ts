import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { closeLater } from '../support/closing.js';
import { startRendezvous } from '../support/cluster.js';
import { startFixture } from '../support/processes.js';

const lib = join(import.meta.dirname, '../../lib');
const sources = readdirSync(lib, { recursive: true, encoding: 'utf8' })
  .filter((file) => file.endsWith('.ts'))
  .map((file) => ({ file, text: readFileSync(join(lib, file), 'utf8') }));

it('runs one warm request through at most 38 files, at both ends together', async () => {
  const { address: rendezvous } = closeLater(await startRendezvous());
  const files = Object.keys(await startFixture('request-path', { rendezvous }).report('files'));
  expect(files).toEqual(expect.arrayContaining(['nest/client-kino.js', 'actors/job.js']));
  expect(files.length, files.join('\n')).toBeLessThanOrEqual(38);
});

it('keeps the names of features out of the core', () => {
  const core = sources.filter(({ file }) => /^(actors|hub|link|router)\b/.test(file));
  const feature = /bridge|\brelay|\bthread|\bworker|inspect|\bobserve\(\)|TestNetwork|\btests?\b/i;
  expect(core.length).toBeGreaterThan(30);
  expect(
    core.flatMap(({ file, text }) => (feature.test(text) ? `${file}: ${feature.exec(text)}` : [])),
  ).toEqual([]);
});

it('gives no two types one name', () => {
  // Each command of the command line has its own flags.
  const names = sources.flatMap(({ text }) =>
    Array.from(
      text.matchAll(/^(?:export )?(?:abstract )?(?:class|interface|type) (?!Flags\b)(\w+)/gm),
      ([, name]) => name,
    ),
  );
  expect(names.length).toBeGreaterThan(100);
  expect(names.filter((name, index) => names.indexOf(name) < index)).toEqual([]);
});
