import { readFileSync } from 'node:fs';
import { request } from 'node:http';
import { connect } from 'node:net';
import { once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import { RpcException } from '@nestjs/microservices';
import { create, KinoMessage } from 'nestjs-kino';
import { concat, of, throwError } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { z } from 'zod';
import { ERROR_CODES } from '../../../../lib/core/message/kino-error.js';
import { useCluster } from '../../../support/cluster.js';
import { answers, handles, hears, Stall } from '../../../support/scripted.js';
import { ask, range } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';
import { fileWith } from '../cli/kino.js';
import { answerOf, startForeign, startSidecar } from './sidecar.js';

@KinoMessage('quote')
class Quote {}
@KinoMessage('quote', { version: 2 })
class Quote2 {}
@KinoMessage('pricing')
class Pricing {}
@KinoMessage('price')
class Price {
  at: Date;
  cents: bigint;
}

const cluster = useCluster('zeromq');
const serve = (...controllers) =>
  cluster.app('nest', { controllers, options: { gracePeriodMs: 0 } });
const sender = (...args) => startSidecar(cluster.options.rendezvous, args);
const error = (fields) => ({ error: expect.objectContaining(fields) });
const STREAM = { accept: 'text/event-stream' };

describe('a call from the app', () => {
  it('reaches a pattern, an object pattern, a wildcard or a typed handler', async () => {
    await serve(
      answers('sum', (numbers) => numbers.length),
      answers({ cmd: 'a/b' } as any, () => 'object'),
      answers('math.*', (_, context) => context.getPattern()),
      answers('nothing', () => undefined),
      handles(Quote, (quote) => ({ ...quote, kind: typeof (quote as any).id })),
    );
    const { post } = await sender();
    expect(await answerOf(post('/send/sum', '\ufeff[1, 2, /* more */ 3,]\r\n'))).toEqual([200, 3]);
    expect(await answerOf(post(`/send/${encodeURIComponent('{ "cmd": "a/b" }')}`))).toEqual([
      200,
      'object',
    ]);
    expect(await answerOf(post('/send/math.é', ''))).toEqual([200, 'math.é']);
    expect(await answerOf(post('/send/nothing'))).toEqual([200, null]);
    expect(
      await answerOf(post('/send/quote', '{"id":12345678901234567890,"text":"\ufffd"}')),
    ).toEqual([200, { id: '12345678901234567890', text: '\ufffd', kind: 'bigint' }]);
  });

  it('runs a flow to the message that it expects, and names that', async () => {
    await serve(
      handles(Quote, () => create(Pricing, {})),
      handles(Pricing, () => create(Price, { at: new Date(0), cents: 2n ** 70n })),
    );
    const response = await (
      await sender()
    ).post('/send/quote@1', {}, { 'Kino-Expect': 'other, price' });
    expect([response.headers.get('kino-type'), await response.json()]).toEqual([
      'price@1',
      { at: '1970-01-01T00:00:00.000Z', cents: '1180591620717411303424' },
    ]);
  });

  it('takes a bare name for version 1, whatever else is deployed', async () => {
    const first = await serve(handles(Quote, () => 1));
    await cluster.app('next', { controllers: [handles(Quote2, () => 2)] });
    const { post } = await sender('--config', fileWith('{"service":"foreign","restartGraceMs":0}'));
    expect([await answerOf(post('/send/quote')), await answerOf(post('/send/quote@2'))]).toEqual([
      [200, 1],
      [200, 2],
    ]);
    await first.close();
    await until(async () =>
      JSON.stringify(await answerOf(post('/send/quote', {}, { 'Kino-Timeout': '100' }))).includes(
        'Name the version',
      ),
    );
  });

  it('has the status of its failure, and the error as the command line prints it', async () => {
    const stall = new Stall();
    await serve(
      answers('missing', () =>
        Promise.reject(new RpcException({ statusCode: 404, message: 'No such user' })),
      ),
      answers('broken', () => Promise.reject(new RpcException('broken'))),
      answers('slow', stall.script),
    );
    const { post } = await sender();
    const brief = { 'Kino-Timeout': '200ms' };
    expect(await answerOf(post('/send/missing'))).toEqual([
      404,
      error({ code: 'HANDLER_FAILED', mayHaveRun: true }),
    ]);
    expect(await answerOf(post('/send/broken', {}, STREAM))).toEqual([
      500,
      error({ route: 'broken' }),
    ]);
    expect(await answerOf(post('/send/slow', {}, brief))).toEqual([
      504,
      error({ code: 'TIMEOUT' }),
    ]);
    expect(await answerOf(post('/send/absent', {}, brief))).toEqual([
      503,
      error({ code: 'NO_ROUTE', mayHaveRun: false }),
    ]);
    stall.open();
  });

  it('is refused with the cause if it is malformed', async () => {
    await serve(answers('echo', (data) => data));
    const { post } = await sender();
    const cases = [
      ['/send/echo', '{\n  "a": NaN}', {}, 'line 2, column 8'],
      ['/send/echo', '{"id":12345678901234567890}', {}, 'put it in quotes'],
      ['/send/echo', Buffer.from('"é"', 'latin1'), {}, 'not UTF-8'],
      ['/send/echo', `${'['.repeat(100_000)}${']'.repeat(100_000)}`, {}, 'deeper than 256'],
      ['/send/echo', {}, { 'Kino-Timeout': 'soon' }, 'Kino-Timeout'],
      ['/send/echo', {}, { 'Kino-Metadata': 'a=b' }, 'Kino-Metadata'],
      ['/send/echo', {}, { 'Kino-Metadata': '{"a":1}' }, 'must be a string'],
      ['/send/echo', {}, { 'Kino-Key': '100%' }, '%25'],
      ['/emit/echo?reciept', {}, {}, '?receipt'],
    ] as const;
    for (const [path, body, headers, cause] of cases)
      expect(await answerOf(post(path, body, headers))).toEqual([
        400,
        error({ message: expect.stringContaining(cause) }),
      ]);
  });

  it('is cancelled when the app disconnects', async () => {
    const stall = new Stall();
    await serve(answers('slow', stall.script));
    const leaving = new AbortController();
    const calling = (await sender()).post('/send/slow', {}, {}, leaving.signal).catch(() => {});
    const { context } = await stall.run(1);
    leaving.abort();
    await until(() => context.signal.aborted);
    stall.open();
    await calling;
  });

  it('streams only as fast as the app reads, and says how the stream ended', async () => {
    let made = 0;
    let hasStopped = false;
    await serve(
      answers('two', () => of(1, 'a\nb')),
      answers('fails', () =>
        concat(
          of(1),
          throwError(() => new RpcException('no')),
        ),
      ),
      answers('endless', async function* () {
        try {
          for (;;) yield `${made++}`.padEnd(100_000);
        } finally {
          hasStopped = true;
        }
      }),
    );
    const { post } = await sender();
    expect(await (await post('/send/two', {}, STREAM)).text()).toBe(
      'data: 1\n\ndata: "a\\nb"\n\nevent: end\ndata: null\n\n',
    );
    expect(await (await post('/send/fails', {}, STREAM)).text()).toMatch(
      /^data: 1\n\nevent: error\ndata: \{"error":\{"code":"HANDLER_FAILED".*\n\n$/,
    );
    const unread = await post('/send/endless', {}, STREAM);
    await until(async () => made === ((await delay(300, made)) as number));
    expect(made).toBeLessThan(300);
    await unread.body!.cancel();
    await until(() => hasStopped);
  });
});

describe('an event from the app', () => {
  it('is answered when it has left, or with a receipt when it is finished', async () => {
    const stall = new Stall();
    await serve(hears('changed', stall.script), handles(Quote, stall.script, { eventsOnly: true }));
    const { post } = await sender();
    expect((await post('/emit/changed', { n: 1 })).status).toBe(202);
    let status;
    const confirming = post('/emit/quote?receipt', { n: 2 }).then(
      (response) => (status = response.status),
    );
    await stall.run(2);
    expect([stall.started, status]).toEqual([[{ n: 1 }, { n: 2 }], undefined]);
    stall.open();
    expect(await confirming).toBe(204);
    expect(await answerOf(post('/emit/unheard?receipt=true'))).toEqual([
      503,
      error({ code: 'NO_ROUTE' }),
    ]);
  });

  it('is kept as a typed message for a listener that is restarting', async () => {
    const seen: unknown[] = [];
    const listener = () => serve(handles(Quote, (quote) => void seen.push({ ...quote })));
    const first = await listener();
    const { post } = await sender();
    await first.close();
    await delay(200);
    expect((await post('/emit/quote', { n: 1 })).status).toBe(202);
    await listener();
    await until(() => seen.length > 0);
    expect(seen).toEqual([{ n: 1 }]);
  });
});

describe('the API', () => {
  const small = () =>
    sender('--config', fileWith('{ "service": "foreign", "maxMessageBytes": 1000, }'));

  it('needs its own token, and refuses a web page even with that', async () => {
    const { post, url } = await sender();
    for (const authorization of ['', 'Bearer wrong', 'Bearer the-token-of-the-app'])
      expect((await post('/send/echo', {}, { authorization })).status).toBe(401);
    expect((await fetch(`${url}/health`)).status).toBe(401);
    const fromPage = await post('/send/echo', {}, { origin: 'https://example.com' });
    expect([fromPage.status, fromPage.headers.has('access-control-allow-origin')]).toEqual([
      403,
      false,
    ]);
  });

  it('refuses a large body before it is sent, and one without a length as it comes', async () => {
    const { url, authorization } = await small();
    const statusOf = async (headers, send) => {
      const asking = request(`${url}/send/echo`, {
        method: 'POST',
        headers: { authorization, ...headers },
      });
      send(asking);
      const [response] = await once(asking, 'response');
      asking.on('error', () => {}).destroy();
      return response.statusCode;
    };
    expect(await statusOf({ 'content-length': 1e9 }, (asking) => asking.flushHeaders())).toBe(413);
    expect(
      await statusOf({ 'content-length': 1e9, expect: '100-continue' }, (asking) =>
        asking.on('continue', expect.unreachable),
      ),
    ).toBe(413);
    expect(await statusOf({}, (asking) => asking.write('x'.repeat(1_001)))).toBe(413);
  });

  it('holds only so much for clients that send slowly, and has room again when they go', async () => {
    await serve(answers('length', ({ length }) => length));
    const { url, authorization, post } = await sender();
    const megabytes = (count) => JSON.stringify('x'.repeat(count * 2 ** 20));
    const slow = range(8).map(() => {
      const socket = connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
      socket.write(
        `POST /send/length HTTP/1.1\r\nHost: a\r\nAuthorization: ${authorization}\r\nContent-Length: 16000000\r\n\r\n`,
      );
      socket.write(Buffer.alloc(8 * 2 ** 20 - 1_000));
      return socket;
    });
    await until(async () => (await post('/send/length', megabytes(10))).status === 503);
    expect(await answerOf(post('/send/length', '"small"'))).toEqual([200, 5]);
    for (const socket of slow) socket.destroy();
    await until(async () => (await post('/send/length', megabytes(10))).status === 200);
  });

  it('is as its OpenAPI file says', async () => {
    const api = JSON.parse(
      readFileSync(new URL('../../../../sidecar.openapi.json', import.meta.url), 'utf8'),
    );
    const resolved = (part) =>
      part?.$ref
        ? part.$ref
            .split('/')
            .slice(1)
            .reduce((at, key) => at[key], api)
        : part;
    const [seen, stall] = [[] as any[], new Stall()];
    const { client } = await cluster.app('orders', {
      controllers: [
        answers('orders.prices', (_, context) => (seen.push(context), 1), { partition: 'eu' }),
        answers('slow', stall.script),
        answers('broken', () => Promise.reject(new RpcException('broken'))),
        answers('teapot', () =>
          Promise.reject(new RpcException({ statusCode: 418, message: 'tea' })),
        ),
        answers('lost', () =>
          Promise.reject(
            new RpcException({ status: 'error', code: 'PEER_LOST', mayHaveRun: true }),
          ),
        ),
      ],
    });
    const app = await startForeign();
    const config = {
      service: 'foreign',
      maxMessageBytes: 1_000,
      app: app.url,
      appHealth: '/healthz',
      handle: { echo: '/echo' },
    };
    const sidecar = await sender('--config', fileWith(JSON.stringify(config)));
    const { post } = sidecar;
    const used = new Set();
    const check = async (path, calling) => {
      const response = await calling;
      const [{ responses }] = Object.values<any>(api.paths[path]);
      const status = response.status in responses ? String(response.status) : 'default';
      const { content } = resolved(responses[status]);
      const type = response.headers.get('content-type');
      used.add(resolved(responses[status]));
      expect(type === null ? content : content[type]).toEqual(
        type === null ? undefined : expect.anything(),
      );
      if (type === 'application/json')
        z.fromJSONSchema(resolved(content[type].schema)).parse(await response.json());
    };

    const { route, expect: _, ...headers } = api.components.parameters;
    const examples = Object.fromEntries(
      Object.values<any>(headers).map(({ name, example }) => [name, example]),
    );
    const [send, emit] = ['/send/{route}', '/emit/{route}'];
    await check(send, post(`/send/${route.example}`, {}, examples));
    await check(send, post(`/send/${route.example}`, {}, { ...examples, ...STREAM }));
    expect([seen[0].getMetadata(), seen[0].correlationId]).toEqual([
      { tenant: 'acme' },
      examples['Kino-Correlation-Id'],
    ]);
    for (const query of ['', '?receipt'])
      await check(emit, post(`/emit/${route.example}${query}`, {}, examples));
    for (const name of ['slow', 'broken', 'teapot', 'lost', 'absent'])
      await check(
        send,
        post(
          `/send/${name}`,
          {},
          { 'Kino-Timeout': name === 'slow' || name === 'absent' ? '300' : '9s' },
        ),
      );
    await check(emit, post('/emit/slow', '{'));
    await check(emit, post('/emit/slow', 'x'.repeat(2_000)));
    await check(send, post('/send/slow', {}, { authorization: '' }));
    await check(send, post('/send/slow', {}, { origin: 'null' }));
    await check('/health', sidecar.health());

    // What the app is sent, for a message that has all that one can.
    await check(
      send,
      post('/send/echo', {}, { ...examples, 'Kino-To': 'foreign', 'Kino-Partition': '' }),
    );
    await ask(client.with({ timeoutMs: Infinity }), 'echo');
    const declared = api.webhooks.message.post.parameters;
    const namesOf = (list) => list.map(({ name }) => name.toLowerCase()).toSorted();
    const sent = app.requests.map((each) =>
      Object.keys(each.headers)
        .filter((name) => /^(ce-|kino-|trace)/.test(name))
        .toSorted(),
    );
    expect(sent).toEqual([namesOf(declared), namesOf(declared.filter(({ required }) => required))]);
    expect(app.requests[0].headers).toMatchObject({
      traceparent: examples.traceparent,
      'kino-key': examples['Kino-Key'],
    });

    app.health = 503;
    await sidecar.untilApp('down');
    await check('/health', sidecar.health());
    stall.open();
    const all = Object.values<any>(api.paths).flatMap((path) =>
      Object.values<any>(Object.values<any>(path)[0].responses).map(resolved),
    );
    expect(all.filter((response) => !used.has(response))).toEqual([]);
    expect(api.components.schemas.Error.properties.error.properties.code.enum).toEqual(ERROR_CODES);
    expect([(await post('/health')).status, (await post('/other')).status]).toEqual([405, 404]);
  });
});
