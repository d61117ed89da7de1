import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, it, onTestFinished } from 'vitest';
import { fileWith } from '../local/tools/cli/kino.js';
import { answerOf, startForeign, startSidecar, TOKENS } from '../local/tools/sidecar/sidecar.js';
import { Child, startRendezvousProcess } from '../support/processes.js';
import { until } from '../support/waiting.js';

const root = fileURLToPath(new URL('../..', import.meta.url));
const page = readFileSync(`${root}/docs/other-languages.md`, 'utf8');

it("runs the Python service of the docs as a step of the shop's flow, and through a kill -9", async () => {
  // In a folder of its own, since another test builds the sample app and runs it meanwhile.
  execFileSync('npx', ['tsc', '-p', 'sample-app', '--noCheck', '--outDir', 'build/python-shop'], {
    cwd: root,
  });
  const { address } = await startRendezvousProcess();
  const services = ['orders', 'stock', 'shipping'].map((name) => {
    const main = `${root}/build/python-shop/${name}/main.js`;
    const child = new Child(main, [], { KINO_RENDEZVOUS: address });
    return until(() => child.stdout.some((line) => line.includes('successfully started')), 90_000);
  });
  const placeholder = await startForeign();
  await placeholder.stop();
  const routes = /(--handle payments\S+ --durable \S+)/.exec(page)![1]!.split(' ');
  const sidecar = await startSidecar(
    address,
    ['--service', 'payments', '--app', placeholder.url, ...routes],
    { isUp: false },
  );
  const script = fileWith(/```python\n(.*?)```/s.exec(page)![1]!);
  const env = { ...process.env, ...TOKENS, SIDECAR: sidecar.url, PORT: String(placeholder.port) };
  let output = '';
  const startPython = () => {
    const python = spawn('python3', ['-I', script], {
      env,
      cwd: dirname(script),
      stdio: ['ignore', 'pipe', 'ignore'],
    });
    python.stdout.on('data', (text) => (output += text));
    onTestFinished(() => void python.kill('SIGKILL'));
    return python;
  };
  const python = startPython();
  await Promise.all([...services, sidecar.untilApp('up')]);

  const ends = { 'Kino-Expect': 'shipping.receipt,payments.declined,stock.out' };
  const place = (product, quantity) =>
    answerOf(
      sidecar.post(
        '/send/orders.place@1',
        { card: '4242424242424242', address: '1 Main St', item: { product, quantity } },
        ends,
      ),
    );
  const [status, receipt] = await place('beans', 2);
  expect([status, receipt.totalCents, receipt.path[3]]).toEqual([200, 2_900, 'python']);
  await until(() => output.includes(`settled ${receipt.orderId}`));
  expect(await place('espresso-machine', 1)).toMatchObject([200, { reason: 'over the limit' }]);
  // The rollback has put the shop's one machine back on the shelf.
  await until(async () => (await place('espresso-machine', 2))[1].left === 1);

  const ship = async () => {
    const order = {
      orderId: crypto.randomUUID(),
      address: 'x',
      item: { product: 'beans', quantity: 1 },
      path: [],
    };
    expect((await sidecar.post('/send/shipping.ship', order)).status).toBe(200);
    return order.orderId;
  };
  python.kill('SIGSTOP');
  const inFlight = await ship();
  await new Promise((resolve) => setTimeout(resolve, 300));
  python.kill('SIGKILL');
  await once(python, 'close');
  const whileDown = await ship();
  startPython();
  await until(() => [inFlight, whileDown].every((id) => output.includes(`settled ${id}`)));
  expect(output.match(/settled/g)).toHaveLength(3);
}, 180_000);
