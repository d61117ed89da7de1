import { expect, it } from 'vitest';
import { hearsOf, startBridge, useNetwork } from '../../features/relay/networks.js';
import { answers, hears, onNetworks, Stall } from '../../../support/scripted.js';
import { ask, range } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

const naming = (pattern: string) =>
  answers(pattern, (_, context) => `${pattern} ${context.getPattern()}`);

onNetworks('a wildcard in @MessagePattern', (cluster) => {
  it('answers what no more specific handler does, in whichever service that is', async () => {
    await cluster.serve('math', ['math.>', 'math.*', '*.sum', 'math.*.int'].map(naming));
    await cluster.serve('exact', [naming('math.pi'), hears('math.sum', () => {})]);
    const client = await cluster.client({ routeTimeoutMs: 50 });
    await client.waitForRoutes(['math.anything', 'math.*']);
    const subjects = ['math.sum', 'math.pi', 'math.a.int', 'math.a.b', 'text.sum', 'math.*'];
    expect(await Promise.all(subjects.map((subject) => ask(client, subject)))).toEqual([
      'math.* math.sum',
      'math.pi math.pi',
      'math.*.int math.a.int',
      'math.> math.a.b',
      '*.sum text.sum',
      'math.* math.*',
    ]);
    expect(await ask(client.with({ to: 'math' }), 'math.pi')).toBe('math.* math.pi');
    expect(await failureOf(ask(client, 'math'))).toMatchObject({ code: 'NO_ROUTE', route: 'math' });
  });

  it('takes a call that was waiting for a handler', async () => {
    const client = await cluster.client({ routeTimeoutMs: 20_000 });
    const call = ask(client, 'math.sum');
    await cluster.serve('math', [naming('math.*')]);
    expect(await call).toBe('math.* math.sum');
  });

  it('has one threshold for all its patterns, and yields waiting calls to a new exact handler', async () => {
    const stall = new Stall();
    await cluster.serve('math', [answers('math.*', stall.script, { threshold: { messages: 2 } })]);
    const client = await cluster.client();
    const calls = range(5).map((n) => ask(client, `math.${n}`, n));
    await stall.run(2);
    await until(() => client.stats().outbox.waiting === 3);
    await cluster.serve('exact', [naming('math.3')]);
    expect(await calls[3]).toBe('math.3 math.3');
    stall.open();
    await Promise.all(calls);
    expect(stall.started).toEqual([0, 1, 2, 4]);
  });

  it('takes over from an exact handler that has not come back, for a caller that never pauses', async () => {
    await cluster.serve('math', [naming('math.*')]);
    const exact = await cluster.serve('exact', [naming('math.max')]);
    const client = await cluster.client({ restartGraceMs: 300, routeTimeoutMs: 200 });
    await client.waitForRoutes(['math.other']);
    expect(await ask(client, 'math.max')).toBe('math.max math.max');
    await exact.close();
    const replies: unknown[] = [];
    await until(() => {
      ask(client, 'math.max').then(
        (reply) => replies.push(reply),
        () => {},
      );
      return replies.length > 0;
    });
    expect(replies[0]).toBe('math.* math.max');
  });

  it('is not to be found in an object pattern', async () => {
    await cluster.serve('math', [naming({ cmd: 'a.*.b' } as any)]);
    const client = await cluster.client({ routeTimeoutMs: 50 });
    await client.waitForRoutes([{ cmd: 'a.*.b' }]);
    await cluster.serve('other', [naming('other.*')]);
    await client.waitForRoutes(['other.one']);
    expect((await failureOf(ask(client, { cmd: 'a.q.b' } as any))).code).toBe('NO_ROUTE');
  });

  it('is ambiguous between two services', async () => {
    for (const service of ['a', 'b']) await cluster.serve(service, [naming('math.*')]);
    expect((await failureOf(ask(await cluster.client(), 'math.sum'))).code).toBe('AMBIGUOUS_ROUTE');
  });
});

const [far, near] = [useNetwork('far'), useNetwork('near')];

it('answers across a bridge that lists it', async () => {
  const math = await far.app('math', [naming('math.*')]);
  const caller = await near.app('caller');
  await startBridge(far, near, ['math.*']);
  await hearsOf(caller, math);
  expect(await ask(caller.client, 'math.sum')).toBe('math.* math.sum');
});
