import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { lastValueFrom } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { useCluster } from '../../../support/cluster.js';
import { answering } from '../../../support/handlers.js';
import { failureOf } from '../../../support/waiting.js';

const nested = (levels: number, leaf: unknown): unknown =>
  levels === 0 ? leaf : { a: nested(levels - 1, leaf) };

// `npm run test:nest` runs this on several versions of Nest, which must all give the same routes.
describe('an object pattern', () => {
  const cluster = useCluster('memory', { newestFirst: true });

  it.each([
    [{ role: 'math', cmd: 'sum' }, '{"cmd":"sum","role":"math"}'],
    [{ B: 1, a: 2, _: 3, A: 4 }, '{"_":3,"a":2,"A":4,"B":1}'],
    [{ cmd: 'say "hi"' }, String.raw`{"cmd":"say \"hi\""}`],
    [{ 'a"b': 'C:\\temp' }, String.raw`{"a\"b":"C:\\temp"}`],
    [{ é: 1, z: 2, Ä: 3, 命令: 'ü' }, '{"z":2,"Ä":3,"é":1,"命令":"ü"}'],
    [{ a: [true, null], b: undefined }, '{"a":{"0":true,"1":null},"b":undefined}'],
  ])('%j has the route %s', async (pattern, route) => {
    const app = await cluster.app('a', { controllers: [answering(pattern, () => 'answer')] });
    expect(app.client.nodes()[0]!.routes).toEqual([route]);

    const client = await cluster.client();
    const reordered = Object.fromEntries(Object.entries(pattern).toReversed());
    await client.waitForRoutes([reordered]);
    expect(await lastValueFrom(client.send(reordered, {}))).toBe('answer');
  });

  it.each([
    ['a quote', { a: 'x","b":"y' }, { a: 'x', b: 'y' }],
    ['a deep value', nested(8, 1), nested(8, 2)],
    ['one of many keys', { ...Array(30).fill(0) }, { ...Array(30).fill(1) }],
  ])('is told from another by %s', async (_, one, other) => {
    await cluster.app('a', { controllers: [answering(one, () => 1), answering(other, () => 2)] });
    const client = await cluster.client();
    expect(await lastValueFrom(client.send(one, {}))).toBe(1);
    expect(await lastValueFrom(client.send(other, {}))).toBe(2);
  });

  it('fails its call if it has a cycle', async () => {
    const pattern: Record<string, unknown> = {};
    pattern.self = pattern;
    const client = await cluster.client();
    const { message } = await failureOf(lastValueFrom(client.send(pattern, {})));
    expect(message).toContain('A pattern cannot have a cycle');
  });

  it('has the same route in a Danish locale, which sorts "aa" after "z"', async () => {
    const script = `
      const { ServerKino } = await import('nestjs-kino');
      const server = new ServerKino();
      server.addHandler({ z: 1, aa: 2 }, async () => {});
      console.log(...server.getHandlers().keys());`;
    const { stdout } = await promisify(execFile)(
      process.execPath,
      ['--input-type=module', '--eval', script],
      { cwd: import.meta.dirname, env: { ...process.env, LC_ALL: 'da_DK.UTF-8' } },
    );
    expect(stdout).toBe('{"aa":2,"z":1}\n');
  });
});
