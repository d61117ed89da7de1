import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from 'vitest';
import { keepSending } from '../dashboard/network.js';
import { answers, handles, hears, Stall } from '../../../support/scripted.js';
import { ask, Order, range } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';
import { cellsOf, MAIN, printed, useNetwork } from './kino.js';

const { cluster, kino, launch, serve } = useNetwork();

describe('kino nodes and kino routes', () => {
  it('list the services and their routes as text, and leave tools out', async () => {
    const orders = await serve(
      'orders',
      handles(Order, () => 1),
      hears('red\u001b[31m', () => {}),
    );
    const users = [
      await serve(
        'users',
        answers('find', () => 1),
      ),
      await serve(
        'users',
        answers('find', () => 1),
      ),
    ];
    launch(['top']);
    await until(() => orders.client.nodes().length === 4);

    const nodes = JSON.parse((await kino(['nodes', '--json'])).stdout);
    expect(nodes.map(({ id }: any) => id)).toEqual([
      orders.id,
      ...users.map(({ id }) => id).toSorted(),
    ]);
    expect(cellsOf((await kino(['nodes', '--service', 'orders'])).stdout)).toEqual([
      ['SERVICE', 'NODE', 'ADDRESS', 'ROUTES'],
      ['orders', orders.id, orders.client.nodes()[0]!.address, '2'],
    ]);
    expect(await kino(['routes'])).toEqual(
      printed(
        'ROUTE          KIND     SERVICE  REPLICAS\n' +
          'find           message  users           2\n' +
          'order@1        typed    orders          1\n' +
          'red\\u001b[31m  event    orders          1\n',
      ),
    );
  });

  it('load no Nest', async () => {
    await serve(
      'users',
      answers('find', () => 1),
    );
    const { stdout, stderr } = await kino(['send', 'find'], { env: { NODE_DEBUG: 'esm,module' } });
    expect(stdout).toBe('1\n');
    expect(stderr).toContain('node_modules/commander');
    expect(stderr.includes('node_modules/@nestjs')).toBe(false);
  });
});

describe('kino top', () => {
  it('shows rates, latency and blocked channels', async () => {
    const stall = new Stall();
    const { id } = await serve(
      'work',
      answers('steady', () => sleep(20, 'done')),
      answers('stuck', stall.script, { threshold: { messages: 2 } }),
    );
    const client = await cluster.client({ gracePeriodMs: 0 });
    for (const n of range(5)) void ask(client, 'stuck', n);
    const finished = new AbortController();
    const load = (async () => {
      while (!finished.signal.aborted) await ask(client, 'steady');
    })();
    const [text, json] = await Promise.all([
      kino(['top', '--once', '-i', '2s']),
      kino(['top', '--once', '-i', '2s', '--json']),
    ]);
    finished.abort();
    await load;
    stall.open();

    const { routes, blocked } = JSON.parse(json.stdout);
    expect(blocked).toEqual([
      { from: client.nodeId, to: id, route: 'stuck', unfinished: 2, waiting: 3 },
    ]);
    expect(routes).toMatchObject([{ route: 'steady', service: 'work', failuresPerSecond: 0 }]);
    expect(routes[0].perSecond).toSatisfy((rate: number) => rate > 2 && rate < 55);
    expect(routes[0].p50Ms).toSatisfy((ms: number) => ms > 16 && ms < 400);
    expect(cellsOf(text.stdout)).toContainEqual(['stuck', client.nodeId, id, '2', '3']);
    expect(text.stdout).toMatch(/^steady +work +[\d.]+ +0( +[\d.]+ m?s){4}$/m);
    expect(text.stdout).not.toContain('\u001b');
  });

  it('shows the failures that only callers see, by code', async () => {
    const stall = new Stall();
    await serve('work', answers('hung', stall.script));
    const client = await cluster.client({ gracePeriodMs: 0, routeTimeoutMs: 50 });
    keepSending(10, () => ask(client.with({ timeoutMs: 200 }), 'hung'));
    keepSending(10, () => ask(client, 'missing'));
    const { output } = launch(['top', '-i', '200ms']);

    for (const line of [
      /^hung +TIMEOUT +\d+ /m,
      /^missing +NO_ROUTE +\d+ /m,
      /^NO HANDLER +SERVICE\nmissing +-$/m,
      /^hung +work +([\d.]+) +\1( +[\d.]+ m?s){2} +- +-$/m,
      / ([\d.]+) of \1 calls\/s fail$/m,
    ]) {
      await until(() => line.test(output.stdout));
    }
    stall.open();
  });

  it('keeps a replica in view that has left', async () => {
    const { id, close } = await serve('work');
    const { output } = launch(['top', '-i', '200ms']);
    await until(() => new RegExp(`^${id} .* up$`, 'm').test(output.stdout));
    await close();
    await until(() => new RegExp(`^GONE .*\\n${id} +left `, 'm').test(output.stdout));
  });

  it('redraws a terminal in place, and restores it', async () => {
    const { id } = await serve('work');
    const asTerminal = 'data:text/javascript,process.stdout.isTTY=true';
    const program = [process.execPath, '--import', asTerminal, MAIN];
    const { child, output, ended } = launch(['top', '-i', '100ms'], {
      program,
      env: { TERM: 'xterm' },
    });
    await until(
      () => output.stdout.split('\u001b[H').filter((frame) => frame.includes(id)).length > 1,
    );
    child.kill('SIGINT');
    const { code, stdout } = await ended;
    expect(stdout).toMatch(new RegExp(`${id} +0 +0 +0 +0 +up`));
    expect([stdout.slice(0, 8), stdout.slice(-8), code]).toEqual([
      '\u001b[?1049h',
      '\u001b[?1049l',
      0,
    ]);
  });
});
