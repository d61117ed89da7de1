import { once } from 'node:events';
import { RpcException } from '@nestjs/microservices';
import { ClientKino, create, KinoError, type KinoOptions } from 'nestjs-kino';
import { map, Observable, timer } from 'rxjs';
import { expect, it } from 'vitest';
import { closeLater } from '../../../support/closing.js';
import { logs, recordingLogger } from '../../../support/logs.js';
import { answers, handles, hears, onNetworks, Stall } from '../../../support/scripted.js';
import { ask, Order, range, readAll, tell } from '../../../support/traffic.js';
import { failureOf, until } from '../../../support/waiting.js';

const boom = (): never => {
  throw new Error('boom');
};
/** Passes everything but the poisoned call. */
const poisoned = <T>(value: T) => (JSON.stringify(value ?? '').includes('poison') ? boom() : value);
const unreadable = new Proxy({}, { get: boom, has: boom, getPrototypeOf: boom, ownKeys: boom });

function telemetry(stage: string): KinoOptions {
  const at = (name: string, route: string) => name === stage && route === 'bad' && boom();
  const span = (route: string) => ({ trace: undefined, end: () => at('end', route) });
  const handling = ({ route }: any) => {
    at('handling', route);
    return {
      ...span(route),
      within: (run: () => void) => (at('within', route), run(), at('after', route)),
    };
  };
  const sending = (route: string) => (at('sending', route), span(route));
  return { telemetry: { attach: () => ({ sending, handling, close: boom }) } };
}

const codec = (where: 'encode' | 'decode'): KinoOptions => ({
  codec: {
    name: 'mine',
    encode: (value) => Buffer.from(JSON.stringify(where === 'encode' ? poisoned(value) : value)),
    decode: (bytes) =>
      (where === 'decode' ? poisoned : Object)(JSON.parse(String(bytes))).valueOf(),
  },
});

interface Case {
  handler?: () => unknown;
  server?: KinoOptions;
  client?: KinoOptions;
  Client?: typeof ClientKino;
  prepare?: (server: any, client: ClientKino) => void;
  /** Whether the poisoned call still gets its answer. */
  succeeds?: boolean;
}

const refuse = () => Promise.reject(new RpcException('poison'));
const isBad = (context: any) => context.getPattern() === 'bad';

const CASES: Record<string, Case> = {
  'a handler': { handler: boom },
  'a result that cannot be read': { handler: () => [unreadable] },
  'an error that cannot be read': {
    handler: () =>
      Promise.reject(
        new RpcException({
          get message() {
            return boom();
          },
        }),
      ),
  },
  'a result with a throwing toJSON': { handler: () => ({ toJSON: boom }) },
  'an Observable that cannot be subscribed': {
    handler: () => ({ lift: boom, subscribe: boom, pipe: boom }),
  },
  'an iterator': { handler: () => ({ [Symbol.asyncIterator]: boom }) },
  serializeResponse: {
    Client: class extends ClientKino {
      protected override serializeResponse = poisoned;
    },
  },
  serializeError: {
    handler: refuse,
    Client: class extends ClientKino {
      protected override serializeError = boom;
    },
  },
  "the client's serializer": { client: { serializer: { serialize: poisoned } } },
  "the client's deserializer": { client: { deserializer: { deserialize: poisoned } } },
  "the server's serializer": { server: { serializer: { serialize: poisoned } } },
  "the server's serializer, on an error": {
    handler: refuse,
    server: { serializer: { serialize: poisoned } },
  },
  "the server's deserializer": { server: { deserializer: { deserialize: poisoned } } },
  "a codec's encode": { server: codec('encode'), client: codec('decode') },
  "a codec's decode": { server: codec('decode'), client: codec('decode') },
  'the dispatch hook': { prepare: (_, client) => client.setOnDispatchHook(poisoned) },
  'the start hook': {
    prepare: (server) =>
      server.setOnProcessingStartHook((_: unknown, context: any, run: any) =>
        isBad(context) ? boom() : run(),
      ),
  },
  'the end hook': {
    prepare: (server) =>
      server.setOnProcessingEndHook((_: unknown, context: any) => isBad(context) && boom()),
    succeeds: true,
  },
  'an end hook that rejects': {
    prepare: (server) =>
      server.setOnProcessingEndHook(async (_: unknown, context: any) => isBad(context) && boom()),
    succeeds: true,
  },
  'a serializer that rejects': {
    server: {
      serializer: {
        serialize: (packet) =>
          packet.response === 'poison' ? Promise.reject(new Error('boom')) : packet,
      },
    },
  },
  'a serializer with an error code of its own': {
    server: {
      serializer: {
        serialize(packet) {
          if (packet.response === 'poison') throw new KinoError('MINE' as any, 'boom');
          return packet;
        },
      },
    },
  },
  'a value of an Observable that cannot be read': {
    handler: () => timer(1).pipe(map(() => unreadable)),
  },
  ...Object.fromEntries(
    ['sending', 'handling', 'within', 'after', 'end'].map((stage) => [
      `telemetry, at ${stage}`,
      { server: telemetry(stage), client: telemetry(stage), succeeds: true },
    ]),
  ),
};

onNetworks('what user code throws costs one message and no more', (cluster) => {
  it.each(Object.entries(CASES))(
    'in %s',
    async (_, { handler = () => 'poison', Client = ClientKino, ...given }) => {
      const stall = new Stall();
      const { server } = await cluster.serve(
        'api',
        [answers('slow', stall.script), answers('bad', handler)],
        given.server,
      );
      const client = closeLater(
        new Client({ ...cluster.options, timeoutMs: 10_000, ...given.client }),
      );
      given.prepare?.(server, client);
      const others = range(5).map((n) => ask(client, 'slow', n));
      await stall.run(5);

      const bad = ask(client, 'bad', 'poison');
      if (given.succeeds) expect(await bad).toBe('poison');
      else expect(['TIMEOUT', 'PEER_LOST']).not.toContain((await failureOf(bad)).code);
      stall.open();
      expect(await Promise.all([...others, ask(client, 'slow', 5)])).toEqual(Array(6).fill('done'));
      await until(() => server.stats().inbox.messages === 0 && client.stats().outbox.bytes === 0);
      expect(client.stats().counters.peersLost).toBe(0);
    },
  );

  it('in a start hook after the handler has begun, which keeps its slot', async () => {
    const stall = new Stall();
    const { server } = await cluster.serve('api', [
      answers('bad', stall.script, { concurrency: 1 }),
    ]);
    server.setOnProcessingStartHook((_: unknown, __: unknown, run: any) => (run(), boom()));
    const client = await cluster.client();
    const calls = range(2).map((n) => failureOf(ask(client, 'bad', n)));
    await calls[0];
    await until(() => server.stats().counters.received === 2);
    expect(server.stats().counters.handlerFailures).toBe(1);
    stall.open();
    await calls[1];
    expect(server.stats().counters.handlerFailures).toBe(2);
  });

  it('and metadata with a toJSON is sent as its own fields', async () => {
    await cluster.serve('api', [answers('echo', (_, context) => context.getMetadata())]);
    const client = await cluster.client();
    const metadata: any = new (class {
      user = 'ann';
      toJSON() {
        return { n: 1 };
      }
    })();
    expect(await ask(client.with({ metadata }), 'echo', 1)).toEqual({ user: 'ann' });
  });

  it('in serializeResponse, on a stream, whose producer is then stopped', async () => {
    let isStopped = false;
    async function* endless() {
      try {
        for (;;) yield 'poison';
      } finally {
        isStopped = true;
      }
    }
    await cluster.serve('api', [answers('endless', endless)]);
    const client = closeLater(new CASES.serializeResponse!.Client!(cluster.options));
    expect((await readAll(client.stream('endless', {}))).error).toMatchObject({ message: 'boom' });
    await until(() => isStopped);
  });

  it("in an Observable's teardown", async () => {
    const feed = () => new Observable((subscriber) => (subscriber.next(1), boom));
    const { server } = await cluster.serve('api', [answers('feed', feed, { concurrency: 1 })]);
    const client = await cluster.client();
    for (const _ of range(2)) {
      for await (const value of client.stream('feed', {})) if (value === 1) break;
    }
    await until(() => server.stats().inbox.streams === 0);
    expect(client.stats().counters.peersLost).toBe(0);
  });

  it('in a subscriber of observe, whose event is then a dead letter', async () => {
    const { hub, deadLetters } = await cluster.serve('api');
    const seen: number[] = [];
    hub
      .observe(Order)
      .pipe(map(({ id }) => id))
      .subscribe((id) => (id === 1 ? boom() : seen.push(id)));
    hub.observe(Order).subscribe(({ id }) => seen.push(-id));
    for (const id of [1, 2]) await hub.emit(create(Order, { id }));
    await until(() => seen.length === 3);
    expect([seen, deadLetters]).toMatchObject([
      [-1, 2, -2],
      [{ message: { id: 1 }, error: { code: 'HANDLER_FAILED' } }],
    ]);
  });

  it('in a listener on ctx.signal, which can still be removed', async () => {
    const heard: string[] = [];
    const removed = () => heard.push('removed');
    await cluster.serve('api', [
      answers('wait', (_, { signal }) => {
        signal.addEventListener('abort', boom);
        signal.addEventListener('abort', { handleEvent: async () => boom() });
        Object.assign(signal, { onabort: boom });
        signal.addEventListener('abort', removed);
        signal.removeEventListener('abort', removed);
        return once(signal, 'abort').then(() => heard.push('kept'));
      }),
    ]);
    const client = await cluster.client();
    await failureOf(ask(client.with({ timeoutMs: 500 }), 'wait', 1));
    await until(() => heard.length > 0);
    expect(heard).toEqual(['kept']);
    expect(logs).toContain('warn: A listener on ctx.signal threw: boom');
  });

  it('in a subscriber of status', async () => {
    const { server } = await cluster.serve('api', [answers('echo', (value) => value)]);
    const client = await cluster.client();
    for (const { status } of [server, client]) status.subscribe(boom);
    expect(await ask(client, 'echo', 1)).toBe(1);
    expect(logs).toContain('warn: A subscriber of status threw: boom');
  });

  it('in an event listener, or in the logger', async () => {
    const { client, hub, deadLetters } = await cluster.serve('api', [
      hears('news', boom),
      handles(Order, () => 'fine'),
    ]);
    const { warn } = recordingLogger;
    hub.on('deadLetter', boom);
    await tell(client, 'news');
    await until(() => logs.includes('warn: A "deadLetter" listener threw: boom'));
    try {
      recordingLogger.warn = boom;
      await tell(client, 'unheard');
      await until(() => deadLetters.length === 2);
    } finally {
      recordingLogger.warn = warn;
    }
    expect(await hub.request(new Order())).toBe('fine');
  });
});
