import { AsyncLocalStorage } from 'node:async_hooks';
import { RpcException } from '@nestjs/microservices';
import { of, Subject } from 'rxjs';
import { expect, it } from 'vitest';
import { answering, hearing } from '../../../../support/handlers.js';
import { outcomeOf } from '../../../../support/replies.js';
import { ask } from '../../../../support/traffic.js';
import { until } from '../../../../support/waiting.js';
import { NEST_HAS } from './nest-features.js';
import type { Transport } from './transport.js';

export function hooks({ serve, start, isKino }: Transport) {
  it('runs the handler inside the processing start hook', async () => {
    const span = new AsyncLocalStorage();
    const { client, server } = await start({
      controllers: [answering('traced', async () => span.getStore())],
    });
    server.setOnProcessingStartHook((id, context: any, done) =>
      span.run([id === server.transportId, context.getPattern()], done),
    );
    expect(await ask(client, 'traced')).toEqual([true, 'traced']);
  });

  it('runs the end hook once for each message, however it ends', async () => {
    const { client, server } = await start({
      controllers: [
        answering('value', () => 1),
        answering('stream', () => of(1, 2, 3)),
        answering('failure', () => Promise.reject(new RpcException('test'))),
        hearing('event', () => {}),
      ],
    });
    const started: unknown[] = [];
    const ended: any[] = [];
    server.setOnProcessingStartHook((_, context, done) => started.push(context) && done());
    server.setOnProcessingEndHook((_, context) => ended.push(context));
    for (const pattern of ['value', 'stream', 'failure']) await outcomeOf(client.send(pattern, {}));
    client.emit('event', {});

    await until(() => ended.length >= 4);
    expect(ended.map((each) => each.getPattern())).toEqual(['value', 'stream', 'failure', 'event']);
    expect(ended.map((context) => started.indexOf(context))).toEqual([0, 1, 2, 3]);
  });

  it(`runs the hooks once per ${isKino ? 'handler' : 'message'} for an event that has two handlers`, async () => {
    const steps: string[] = [];
    const { client, server } = await start({
      controllers: [
        hearing('event', () => steps.push('handler')),
        hearing('event', () => steps.push('handler')),
      ],
    });
    server.setOnProcessingStartHook((_, __, done) => steps.push('start') && done());
    server.setOnProcessingEndHook(() => steps.push('end'));
    client.emit('event', {});
    // A deliberate difference: here each handler has a context, and so a span, of its own.
    const expected = isKino
      ? ['start', 'start', 'handler', 'handler', 'end', 'end']
      : ['start', 'handler', 'handler', 'end'];
    await until(() => steps.length >= expected.length);
    // The version of Nest decides whether the first handler runs before the second one's hook.
    expect(steps.toSorted()).toEqual(expected.toSorted());
    expect([steps[0], steps.at(-1)]).toEqual(['start', 'end']);
  });

  it('holds the end hook back until a stream has ended', async () => {
    const source = new Subject<number>();
    const { client, server } = await start({ controllers: [answering('live', () => source)] });
    let ends = 0;
    server.setOnProcessingEndHook(() => ends++);
    const outcome = outcomeOf(client.send('live', {}));
    await until(() => source.observed);
    source.next(1);
    expect(ends).toBe(0);
    source.complete();
    await outcome;
    expect(ends).toBe(1);
  });

  it.runIf(NEST_HAS.preRequestHooks)('runs a pre-request hook before guards', async () => {
    const steps: string[] = [];
    const { client } = await start({
      controllers: [answering('steps', () => of(steps))],
      configure: (app) =>
        app
          .useGlobalGuards({ canActivate: () => steps.push('guard') > 0 })
          .registerPreRequestHook((_, next) => (steps.push('hook'), next())),
    });
    expect(await ask(client, 'steps')).toEqual(['hook', 'guard']);
  });

  it.runIf(NEST_HAS.dispatchHook)(
    "carries the dispatch hook's metadata with requests and events",
    async () => {
      const seen: unknown[] = [];
      const hooked: unknown[] = [];
      const client = await serve(
        answering('request', (data, context) => seen.push([data, context.getMetadata()])),
        hearing('event', (data, context) => seen.push([data, context.getMetadata()])),
      );
      client.setOnDispatchHook((packet) => {
        packet.metadata = { 'x-request-id': `trace-${hooked.push(packet.pattern)}` };
      });
      await ask(client, 'request', { items: [1, 2, 3] });
      client.emit('event', true);

      await until(() => seen.length === 2);
      expect(seen).toEqual([
        [{ items: [1, 2, 3] }, { 'x-request-id': 'trace-1' }],
        [true, { 'x-request-id': 'trace-2' }],
      ]);
      expect(hooked).toEqual(['request', 'event']);
    },
  );

  it.runIf(NEST_HAS.dispatchHook)(
    "runs the dispatch hook in the caller's async context",
    async () => {
      const trace = new AsyncLocalStorage<string>();
      const client = await serve(answering('trace', (_, context) => context.getMetadata()));
      client.setOnDispatchHook((packet) => (packet.metadata = { id: trace.getStore()! }));
      const replies = ['a', 'b'].map((id) => trace.run(id, () => ask(client, 'trace')));
      expect(await Promise.all(replies)).toEqual([{ id: 'a' }, { id: 'b' }]);
    },
  );

  it('has no metadata without a hook', async () => {
    const client = await serve(answering('bare', (_, context) => typeof context.getMetadata()));
    expect(await ask(client, 'bare')).toBe('undefined');
  });
}
