import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { TRANSITIONS } from '../../lib/core/actors/job-state.js';

const root = join(import.meta.dirname, '../..');
const read = (path: string) => readFileSync(join(root, path), 'utf8');

it("draws a job's transitions as the code has them", () => {
  const [, diagram] = /\*\*A job\*\*.*?```mermaid(.*?)```/s.exec(read('docs/architecture.md'))!;
  const drawn = Array.from(diagram.matchAll(/(\w+) --> (\w+): (\w+)/g), ([, from, to, event]) =>
    [from, event, to].join(),
  );
  const coded = Object.entries(TRANSITIONS).flatMap(([from, exits]) =>
    Object.entries(exits).map((exit) => [from, ...exit].join()),
  );
  expect(drawn.toSorted()).toEqual(coded.toSorted());
});

it('names no feature in the code of the core, outside the wire format', () => {
  const feature =
    /undo|rollback|upload|\w*hasBody|\bretry[?:]|\beject|outlier|relay|bridge|thread/i;
  const wireFormat = /link.(hello|message-record|undo-record)\.ts/;
  const files = ['link', 'router', 'actors', 'calls'].flatMap((folder) =>
    readdirSync(join(root, 'lib/core', folder)).map((file) => join('lib/core', folder, file)),
  );
  const found = files
    .filter((file) => !wireFormat.test(file))
    .flatMap((file) =>
      read(file)
        .split('\n')
        .filter((line) => feature.test(line)),
    )
    .map((line) => line.trim());
  expect(found).toEqual(['hasBody: message.hasBody,']);
});
