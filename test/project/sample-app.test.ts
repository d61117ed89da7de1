import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { fileURLToPath } from 'node:url';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { run as runKino } from '../local/tools/cli/kino.js';

const root = fileURLToPath(new URL('../..', import.meta.url));
const hasProcessGroups = process.platform !== 'win32';
const timeout = 240_000;

/** Runs a command as a terminal does: in a process group of its own, which Ctrl-C signals. */
function run(command: string) {
  const child = spawn(command, { cwd: root, shell: true, detached: hasProcessGroups });
  const terminal = {
    output: '',
    closed: once(child, 'close'),
    /** False if no process is left to get it. */
    signal(signal: NodeJS.Signals | 0) {
      try {
        return process.kill(hasProcessGroups ? -child.pid! : child.pid!, signal);
      } catch {
        return false;
      }
    },
    printed: (pattern: RegExp) =>
      vi.waitFor(
        () => {
          expect(terminal.output).toMatch(pattern);
          return pattern.exec(terminal.output)!;
        },
        { timeout: timeout - 10_000 },
      ),
  };
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (chunk) => (terminal.output += chunk));
  }
  onTestFinished(() => void terminal.signal('SIGKILL'));
  return terminal;
}

function post(url: string, body: unknown) {
  const headers = { 'content-type': 'application/json' };
  return fetch(url, { method: 'POST', headers, body: JSON.stringify(body) });
}

describe('the sample app', { timeout }, () => {
  it('npm start prints the path of each order and the feed, stops every process and exits 0', async () => {
    const terminal = run('npm start');
    const [exitCode] = await terminal.closed;
    const { output } = terminal;

    expect(exitCode, output).toBe(0);
    const report = output
      .split(/\r?\n/)
      .filter((line) => /^\d+ x | -> /.test(line))
      .map((line) => line.trim().replaceAll(/-[0-9a-f]+\b/g, ''));
    expect(report).toEqual([
      '2 x beans: shipped, $29.00',
      'gateway -> orders -> stock -> payments -> shipping -> gateway',
      '1 x kettle: shipped, $69.00',
      'gateway -> orders -> stock -> payments -> shipping -> gateway',
      "1 x espresso-machine: declined, over the card's limit",
      'gateway -> orders -> stock -> payments -> gateway',
      '3 x kettle: out of stock, 2 left',
      'gateway -> orders -> stock -> gateway',
      '5 x beans: shipped, $72.50',
      'gateway -> orders -> stock -> payments -> shipping -> gateway',
      '0 x kettle: refused by the gateway, item.quantity must be a positive number',
      '3 x beans: shipped, $43.50',
      'gateway -> orders -> stock -> payments -> shipping -> gateway',
      '4 x beans: shipped, $58.00',
      'gateway -> orders -> stock -> payments -> shipping -> gateway',
    ]);
    const paths = output.match(/.* -> .*/g)!.join();
    expect(new Set(paths.match(/payments-[0-9a-f]+/g)).size).toBe(2);
    const [beans, kettle, , moreKettles, moreBeans] = paths.match(/stock-[0-9a-f]+/g)!;
    expect([moreBeans, moreKettles]).toEqual([beans, kettle]);
    expect(output.match(/(?<=^feed +\| ).*/gm)?.toSorted()).toEqual([
      'cancelled: 1 x espresso-machine',
      'shipped: 1 x kettle',
      'shipped: 2 x beans',
      'shipped: 3 x beans',
      'shipped: 4 x beans',
      'shipped: 5 x beans',
    ]);
    const afterRestart = output.split('Starting notifications again')[1];
    for (const missed of ['3 x beans', '4 x beans'])
      expect(afterRestart).toContain(`Mailed the customer about ${missed}`);
    expect(output).toContain('is on its way');
    expect(output).not.toMatch(/\| (WARN|ERROR) (?!.*Lost notifications)/);
    expect(terminal.signal(0)).toBe(false);
  });

  it.runIf(hasProcessGroups)(
    'npm run dev serves its curl line though port 3000 is taken, and Ctrl-C leaves nothing',
    async () => {
      // If this fails, something else has the port, which serves as well.
      const squatter = createServer().listen(3000, '127.0.0.1');
      await once(squatter, 'listening').catch(() => {});
      onTestFinished(() => void squatter.close());

      const terminal = run('npm run dev');
      const [, url = '', body = ''] = await terminal.printed(/curl (\S+) .* -d '(.*)'\n/);
      expect(new URL(url).port).not.toBe('3000');

      const shipped = await post(url, JSON.parse(body));
      expect(shipped.status).toBe(201);
      expect(await shipped.json()).toMatchObject({ totalCents: 2900 });
      const refused = await post(url, { ...JSON.parse(body), card: 'none' });
      expect(refused.status).toBe(400);
      // The one machine, which the declined order had reserved, is back on the shelf.
      const item = { product: 'espresso-machine', quantity: 2 };
      const tooMany = await post(url, { ...JSON.parse(body), item });
      expect([tooMany.status, await tooMany.json()]).toMatchObject([409, { left: 1 }]);
      const prices = await fetch(new URL('/prices', url));
      expect(await prices.json()).toMatchObject({ beans: 1450 });

      // An event that is no order is a dead letter, and the shop stays open.
      const [, flags = ''] = await terminal.printed(/npx kino doctor (.*)\n/);
      await runKino(['emit', 'shipping.shipped', '{"bad":1}', ...flags.split(' ')]);
      await terminal.printed(/feed +\| shipped: not an order: \{"bad":1\}/);
      await terminal.printed(/Dead letter on "shipping.shipped@1"/);
      expect((await post(url, JSON.parse(body))).status).toBe(201);

      terminal.signal('SIGINT');
      await terminal.closed;
      expect(terminal.output).toContain('Every process has stopped.');
      await expect.poll(() => terminal.signal(0), { timeout: 10_000 }).toBe(false);
    },
  );
});
