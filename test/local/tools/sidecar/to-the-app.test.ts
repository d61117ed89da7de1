import { setTimeout as delay } from 'node:timers/promises';
import { PGlite } from '@electric-sql/pglite';
import { ActorResult, create, KinoMessage } from 'nestjs-kino';
import { DurableHub, DurableModule } from 'nestjs-kino/postgres';
import { describe, expect, it } from 'vitest';
import { GuardedNetwork, SECRET } from '../../../support/access.js';
import { closeLater } from '../../../support/closing.js';
import { useCluster } from '../../../support/cluster.js';
import { answers, handles } from '../../../support/scripted.js';
import { ask, range, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';
import { fileWith, run, utf16 } from '../cli/kino.js';
import { answerOf, startForeign, startSidecar, TOKENS } from './sidecar.js';

@KinoMessage('book')
class Book {}
@KinoMessage('pay')
class Pay {
  how: string;
}
@KinoMessage('ship')
class Ship {}
@KinoMessage('done')
class Done {}
@KinoMessage('release')
class Release {}
@KinoMessage('paid', { version: 2 })
class Paid {
  id: number;
}

const cluster = useCluster('zeromq', { newestFirst: true });
const leaveOpen = () => {};

/** An app and its sidecar. `routes` are the sections of its configuration. */
async function replica(routes, handle?) {
  const app = await startForeign(handle);
  const config = fileWith(utf16(JSON.stringify({ service: 'foreign', app: app.url, ...routes })));
  return { app, sidecar: await startSidecar(cluster.options.rendezvous, ['--config', config]) };
}

describe('a message to the app', () => {
  it('is a CloudEvent whose route, key and metadata stay text in headers', async () => {
    const { app } = await replica({ handle: { 'files.>': '/files' } });
    const client = await cluster.client({ service: 'çaller' });
    const metadata = { note: 'a\r\nX-Evil: 1 名\x7f' };
    const route = 'files./../admin?x=1 é';
    expect(
      await ask(client.with({ key: 'k\n%', metadata, timeoutMs: 60_000 }), route, { a: [1] }),
    ).toEqual({ a: [1] });
    const [{ path, headers }] = app.requests;
    expect([path, headers['x-evil'], JSON.parse(headers['kino-metadata'])]).toEqual([
      '/files',
      undefined,
      metadata,
    ]);
    expect(
      ['ce-type', 'kino-key', 'kino-sender', 'ce-id'].map((name) =>
        decodeURIComponent(headers[name]),
      ),
    ).toEqual([route, 'k\n%', 'çaller', `${client.nodeId}.1`]);
    expect(headers).toMatchObject({
      authorization: `Bearer ${TOKENS.KINO_APP_TOKEN}`,
      'ce-specversion': '1.0',
      'kino-attempt': '1',
    });
    expect(Date.parse(headers['kino-deadline']) - Date.now()).toBeGreaterThan(30_000);
  });

  it('comes whether a bare name is sent as a pattern or as a typed message', async () => {
    const app = await startForeign(({ answer }) => answer(200, Buffer.from('OK')));
    await startSidecar(cluster.options.rendezvous, [
      '--app',
      `${app.url}/api/`,
      '--hear',
      'pay=/paid?a=b',
    ]);
    const client = (await cluster.client()).with({ receipt: true });
    await tell(client, 'pay', { how: 'pattern' });
    await tell(client, create(Pay, { how: new Date(0) as any }), {});
    expect(
      (await run(['emit', 'pay', '{"how":"tool"}', '-r', cluster.options.rendezvous])).code,
    ).toBe(0);
    expect(
      app.requests.map(({ path, headers, body }) => [path, headers['ce-type'], body.how]),
    ).toEqual([
      ['/api/paid?a=b', 'pay', 'pattern'],
      ['/api/paid?a=b', 'pay@1', '1970-01-01T00:00:00.000Z'],
      ['/api/paid?a=b', 'pay', 'tool'],
    ]);
  });

  it('goes on as a flow, answers it, or undoes it', async () => {
    await replica({ handle: { 'pay@1': '/pay' } }, ({ body: { how }, answer, drop }) => {
      if (how === 'drop') drop();
      else if (how === 'next') answer(200, { by: 'step' }, { 'Kino-Type': 'ship' });
      else if (how === 'fail') answer(402, { message: 'No funds' });
      else
        answer(
          200,
          { by: how },
          { 'Kino-Type': 'done@1', 'Kino-Rollback': String(how === 'rollback') },
        );
    });
    let undone = 0;
    const { hub } = await cluster.app('shop', {
      controllers: [
        handles(Book, (book) => [create(Pay, book as any), ActorResult.undo(create(Release, {}))]),
        handles(Ship, (ship) => create(Done, ship)),
        handles(Release, () => void undone++),
      ],
    });
    const book = (how) => hub.request(create(Book, { how } as any), { expect: Done });
    expect([await book('next'), await book('answer'), undone]).toEqual([
      { by: 'step' },
      { by: 'answer' },
      0,
    ]);
    expect(await hub.request(create(Pay, { how: 'answer' }))).toBeInstanceOf(Done);
    expect(await book('rollback')).toEqual({ by: 'rollback' });
    await until(() => undone === 1);
    expect((await failureOf(book('fail'))).details.statusCode).toBe(402);
    await until(() => undone === 2);

    // The app may have charged before it dropped the connection, so nothing is undone.
    expect(await failureOf(book('drop'))).toMatchObject({ code: 'PEER_LOST', mayHaveRun: true });
    await book('next');
    expect(undone).toBe(2);
  });

  it('fails with a 4xx as an HttpException would, and never with a traceback or a payload', async () => {
    const elsewhere = await startForeign();
    const ANSWERS = {
      invalid: [422, { message: 'Bad card', field: 'card' }],
      text: [404, Buffer.from('No such user')],
      crash: [500, Buffer.from('Traceback: secret')],
      moved: [307, {}, { location: elsewhere.url }],
      garbled: [200, Buffer.from('{"a": secret}')],
      list: [200, ['secret'], { 'Kino-Type': 'done' }],
      large: [200, 'x'.repeat(2_000)],
    };
    await replica({ maxMessageBytes: 1_000, handle: { call: '/' } }, ({ body, answer, drop }) =>
      body === 'drop' ? drop() : answer(...ANSWERS[body]),
    );
    const client = await cluster.client();
    const failures = await Promise.all(
      [...Object.keys(ANSWERS), 'drop'].map((name) => failureOf(ask(client, 'call', name))),
    );
    expect(failures).toMatchObject([
      { status: 'error', statusCode: 422, message: 'Bad card', response: { field: 'card' } },
      { statusCode: 404, response: 'No such user' },
      { statusCode: 500, message: 'Internal Server Error' },
      { statusCode: 500, message: 'The app answered 307.' },
      { code: 'BAD_MESSAGE', mayHaveRun: true, message: expect.stringContaining('column 7') },
      { code: 'BAD_MESSAGE' },
      { code: 'TOO_LARGE' },
      { code: 'PEER_LOST', mayHaveRun: true },
    ]);
    expect(JSON.stringify(failures.map((each) => [each, each.message]))).not.toContain('secret');
    expect(elsewhere.requests).toEqual([]);
  });

  it('is one of 16 at a time', async () => {
    const { app } = await replica({ handle: { call: '/' } }, leaveOpen);
    const client = await cluster.client();
    const calls = range(20).map((index) => ask(client, 'call', index));
    await until(() => app.requests.length === 16);
    await delay(100);
    expect(app.requests).toHaveLength(16);
    for (const index of range(20)) (await until(() => app.requests[index])).answer(200, 1);
    expect(await Promise.all(calls)).toEqual(range(20).map(() => 1));
  });

  it('is closed when its call is cancelled, but keeps its key until the app answers or timeoutMs passes', async () => {
    const { app } = await replica(
      { handle: { call: '/', timed: { path: '/', timeoutMs: 700 } } },
      leaveOpen,
    );
    const client = await cluster.client();
    const cancelled = async (route, key?) => {
      const [leaving, count] = [new AbortController(), app.requests.length];
      const calling = failureOf(ask(client.with({ key, signal: leaving.signal }), route));
      const request = await until(() => app.requests[count]);
      leaving.abort();
      await calling;
      return request;
    };
    const plain = await cancelled('call');
    await until(() => plain.isClosed);

    const keyed = await cancelled('call', 'k');
    const next = ask(client.with({ key: 'k' }), 'call');
    await delay(200);
    expect([keyed.isClosed, app.requests.length]).toEqual([false, 2]);
    keyed.answer(200);
    (await until(() => app.requests[2])).answer(200, 'next');
    expect(await next).toBe('next');

    const timed = await cancelled('timed', 'k');
    await until(() => timed.isClosed);
    await cancelled('call', 'k').then(({ answer }) => answer(200));
  });
});

describe('an app that comes and goes', () => {
  it('has its routes offered only while it is healthy and takes the token', async () => {
    let status = 200;
    const { app, sidecar } = await replica(
      { appHealth: '/healthz', handle: { call: '/' } },
      ({ answer }) => answer(status, 'first'),
    );
    const client = await cluster.client();
    const offering = () => client.nodes().filter(({ routes }) => routes.length > 0).length;
    app.health = 503;
    await until(() => offering() === 0);
    app.health = 200;
    await until(() => offering() === 1);

    await replica({ handle: { call: '/' } }, ({ answer }) => answer(200, 'second'));
    await until(() => offering() === 2);
    status = 401;
    expect(new Set(await Promise.all(range(10).map(() => ask(client, 'call'))))).toEqual(
      new Set(['second']),
    );
    await until(() => sidecar.stderr.some((line) => line.includes('KINO_APP_TOKEN')));
  });

  it('stays up when it answers one message with 401, and logs the status of a failed event', async () => {
    const { sidecar } = await replica(
      { handle: { call: '/' }, hear: { news: '/news' } },
      ({ answer, body }) => answer(body, body),
    );
    const client = await cluster.client();
    expect(await ask(client, 'call', 200)).toBe(200);
    expect(await failureOf(ask(client, 'call', 401))).toMatchObject({ statusCode: 401 });
    expect(await ask(client, 'call', 201)).toBe(201);
    await tell(client, 'news', 503);
    await until(() => sidecar.stderr.some((line) => line.includes('answered 503 at /news')));
    expect(sidecar.stderr.join()).not.toContain('KINO_APP_TOKEN');
  });

  it('has longer than gracePeriodMs to finish its requests when it stops', async () => {
    const { app, sidecar } = await replica({ gracePeriodMs: 50, handle: { call: '/' } }, leaveOpen);
    const calling = ask(await cluster.client(), 'call');
    const request = await until(() => app.requests[0]);
    void app.stop();
    await sidecar.untilApp('down');
    await delay(300);
    request.answer(200, 'late');
    expect(await calling).toBe('late');
  });

  it('does not hold up a sidecar that stops after it', async () => {
    const routes = {
      gracePeriodMs: 50,
      timeoutMs: 600_000,
      appHealth: '/healthz',
      handle: { call: '/' },
    };
    const { app, sidecar } = await replica(routes, leaveOpen);
    const failure = failureOf(ask(await cluster.client(), 'call'));
    await until(() => app.requests[0]);
    app.health = 503;
    await sidecar.untilApp('down');
    expect(await sidecar.stop()).toMatchObject({ code: 0 });
    expect(await failure).toMatchObject({ mayHaveRun: true });
  });

  it('is down once it has been silent for longer than any message may take', async () => {
    const routes = {
      timeoutMs: 100,
      gracePeriodMs: 100,
      appHealth: '/healthz',
      hear: { news: '/' },
    };
    const { app, sidecar } = await replica(routes, leaveOpen);
    await tell(await cluster.client(), 'news');
    await until(() => app.requests[0]);
    app.health = 0;
    await sidecar.untilApp('down');
    await until(() => sidecar.stderr.some((line) => line.includes('it does not answer')));
  });

  it('gets no second message of a key after a moment of bad health', async () => {
    const { app, sidecar } = await replica(
      { appHealth: '/healthz', handle: { call: '/' } },
      leaveOpen,
    );
    const client = await cluster.client();
    const first = ask(client.with({ key: 'k' }), 'call', 1);
    await until(() => app.requests[0]);
    app.health = 503;
    await sidecar.untilApp('down');
    app.health = 200;
    await sidecar.untilApp('up');
    const rest = [ask(client.with({ key: 'k' }), 'call', 2), ask(client, 'call', 3)];
    await until(() => app.requests.length > 1);
    await delay(100);
    expect(app.requests.map(({ body }) => body)).toEqual([1, 3]);
    for (const index of range(3)) (await until(() => app.requests[index])).answer(200, index);
    expect(await Promise.all([first, ...rest])).toEqual([0, 2, 1]);
  });

  it('gets an idempotent call again when one of its workers dies', async () => {
    const routes = { handle: { call: { path: '/', idempotent: true } } };
    await replica(routes, ({ headers, drop, answer }) =>
      headers['kino-attempt'] === '1' ? drop() : answer(200, headers['kino-attempt']),
    );
    expect(await ask(await cluster.client(), 'call')).toBe('2');
  });

  it('fails no call and runs none twice while each process restarts, under load', async () => {
    const routes = { handle: { call: '/' } };
    const runs: number[] = [];
    const handle = ({ body, answer, headers }) => {
      runs.push(headers['kino-attempt'] === '1' ? body : -1);
      setTimeout(() => answer(200, body), body % 3);
    };
    const [one, two] = [await replica(routes, handle), await replica(routes, handle)];
    const client = await cluster.client();
    let count = 0;
    const load = new AbortController();
    const loading = Promise.all(
      range(40).map(async () => {
        for (let n; !load.signal.aborted;) expect(await ask(client, 'call', (n = count++))).toBe(n);
      }),
    );
    for (const each of [one, two, one, two]) {
      await until(() => each.app.requests.length > 100);
      await each.app.stop();
      await each.sidecar.untilApp('down');
      each.app = await startForeign(handle, each.app.port);
      await each.sidecar.untilApp('up');
    }
    await until(() => two.app.requests.length > 100);
    expect(await one.sidecar.stop()).toEqual({ code: 0, signal: null });
    load.abort();
    await loading;
    expect(runs.toSorted((a, b) => a - b)).toEqual(range(count));
  });

  it('misses no event while it restarts, and keeps their order', async () => {
    const { app, sidecar } = await replica({ hear: { note: '/' } });
    const client = await cluster.client({ restartGraceMs: 30_000 });
    await tell(client.with({ receipt: true }), 'note', -1);
    await app.stop();
    for (const index of range(200)) await tell(client.with({ key: 'k' }), 'note', index);
    await sidecar.untilApp('down');
    const again = await startForeign(undefined, app.port);
    await until(() => again.requests.length === 200);
    expect(again.requests.map(({ body }) => body)).toEqual(range(200));
  });

  it('has its own next step taken by its next life', async () => {
    const { app } = await replica({ handle: { pay: '/pay', pack: '/pack' } }, leaveOpen);
    const client = await cluster.client();
    const flow = client.request(create(Pay, { how: '' }), { expect: Done });
    const first = await until(() => app.requests[0]);
    const stopping = app.stop();
    first.answer(200, {}, { 'Kino-Type': 'pack', 'Kino-Key': 'k' });
    await stopping;
    await delay(300);
    await startForeign(
      ({ answer, headers }) => answer(200, { key: headers['kino-key'] }, { 'Kino-Type': 'done' }),
      app.port,
    );
    expect(await flow).toEqual({ key: 'k' });
  });

  it('is lost with what it had when it crashes, unless that is idempotent', async () => {
    const routes = {
      handle: { once: { path: '/', concurrency: 1 }, again: { path: '/', idempotent: true } },
    };
    const { app } = await replica(routes, leaveOpen);
    const client = await cluster.client();
    const [lost, queued, repeated] = [
      failureOf(ask(client, 'once', 1)),
      ask(client, 'once', 2),
      ask(client, 'again', 3),
    ];
    await until(() => app.requests.length === 2);
    const other = await replica(routes);
    app.crash();
    expect(await Promise.all([lost, queued, repeated])).toMatchObject([
      { code: 'PEER_LOST', mayHaveRun: true },
      2,
      3,
    ]);
    const attempts = other.app.requests.map(({ body, headers }) => [body, headers['kino-attempt']]);
    expect(attempts.toSorted()).toEqual([
      [2, '1'],
      [3, '2'],
    ]);
  });
});

it('retries a durable event after any status, parks it on Kino-Park, and keeps it through a long outage', async () => {
  const handle = ({ body: { id }, headers, answer }) =>
    id === 1
      ? answer(200, {}, { 'Kino-Park': 'true' })
      : answer(id === 2 && headers['kino-attempt'] === '1' ? 400 : 204);
  const { app, sidecar } = await replica({ durable: { 'paid@2': '/paid' } }, handle);
  const pglite = closeLater(new PGlite());
  const shop = await cluster.app('shop', {
    imports: [DurableModule.forRoot({ pglite, retry: { attempts: 5, delayMs: 10 } })],
    options: { restartGraceMs: 200 },
  });
  const durable = shop.app.get(DurableHub);
  const seen = (requests) =>
    requests.map(({ body, headers }) => `${body.id}.${headers['kino-attempt']}`).toSorted();
  for (const id of [1, 2]) await durable.emit(create(Paid, { id }));
  await until(async () => app.requests.length === 3 && (await durable.parked()).length === 1);
  expect(seen(app.requests)).toEqual(['1.1', '2.1', '2.2']);

  await app.stop();
  await durable.emit(create(Paid, { id: 3 }));
  await sidecar.untilApp('down');
  await delay(1_500);
  expect(await durable.parked()).toHaveLength(1);
  const again = await startForeign(handle, app.port);
  await until(() => again.requests.length > 0);
  expect(seen(again.requests)).toEqual(['3.1']);
}, 60_000);

it('has the rights of its credential, and no others', async () => {
  const network = await GuardedNetwork.start({
    foreign: { handle: ['score'], send: ['open'] },
    nest: { handle: ['open', 'closed'], send: ['score'] },
  });
  const { client } = await network.app('nest', [
    answers('open', (_, { sender }) => sender.service),
    answers('closed', () => 1),
  ]);
  const app = await startForeign();
  const env = { KINO_SECRET: SECRET, KINO_CREDENTIAL: network.credentials.foreign!.reveal() };
  const { post } = await startSidecar(network.address, ['--app', app.url, '--handle', 'score=/'], {
    env,
  });
  expect([await ask(client, 'score', 7), app.requests[0].headers['kino-sender']]).toEqual([
    7,
    'nest',
  ]);
  expect(await answerOf(post('/send/open'))).toEqual([200, 'foreign']);
  expect(await answerOf(post('/send/closed'))).toMatchObject([
    500,
    { error: { code: 'FORBIDDEN' } },
  ]);
});

it.each([
  ['', { KINO_SIDECAR_TOKEN: undefined }, 'Set KINO_SIDECAR_TOKEN'],
  ['', { KINO_SIDECAR_TOKEN: 'short' }, 'at least 16 characters'],
  ['--app http://127.0.0.1:1', { KINO_APP_TOKEN: TOKENS.KINO_SIDECAR_TOKEN }, 'must differ'],
  ['--app 127.0.0.1:8000', {}, 'such as http://127.0.0.1:8000'],
  ['--handle a=/a', {}, 'Give --app'],
  ['--handle a=score', {}, 'route=/path'],
  ['--app http://127.0.0.1:1 --handle a=/a --hear a@1=/b', {}, 'given twice'],
])('does not start with "%s" and %j', async (flags, env, cause) => {
  const args = [
    'sidecar',
    '--service',
    'foreign',
    '--listen',
    '127.0.0.1:0',
    ...flags.split(' ').filter(Boolean),
  ];
  const { code, stderr } = await run(args, {
    env: { ...TOKENS, KINO_RENDEZVOUS: cluster.options.rendezvous, ...env },
  });
  expect([code, stderr]).toEqual([1, expect.stringContaining(cause)]);
});

it('does not start with a configuration in which a merge has left one section twice', async () => {
  const config = fileWith('{ "hear": { "a": "/a" },\n"hear": { "b": "/b" } }');
  const { code, stderr } = await run(['sidecar', '--config', config], { env: TOKENS });
  expect([code, stderr]).toEqual([1, expect.stringMatching(/line 2, .*"hear" is here twice/)]);
});
