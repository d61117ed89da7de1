import { ClientProxyFactory, type ClientProxy } from '@nestjs/microservices';
import { of } from 'rxjs';
import { expect, it } from 'vitest';
import { closeLater } from '../../../../support/closing.js';
import { answering } from '../../../../support/handlers.js';
import { outcomeOf } from '../../../../support/replies.js';
import { ask } from '../../../../support/traffic.js';
import { failureOf, latch, until } from '../../../../support/waiting.js';
import { MathController } from './math.js';
import type { Transport } from './transport.js';

/** A handler of `work` that runs until it is told to finish. */
function slowWork() {
  const started: unknown[] = [];
  const finish = latch();
  const controller = answering('work', (name) => {
    started.push(name);
    return finish.opened.then(() => `${name} done`);
  });
  return { started, finish: finish.open, controllers: [controller, MathController] };
}

export function lifecycle({ start, createServer, clientOf, registration, isKino }: Transport) {
  const impatient = isKino ? { routeTimeoutMs: 100 } : {};

  it("reports the server's status", async () => {
    const statuses: unknown[] = [];
    const { app } = await start({
      configure: ({ status }) => status.subscribe((value) => statuses.push(value)),
    });
    expect(statuses).toEqual(['connected']);
    await app.close();
    await until(() => statuses.length > 1);
    expect(statuses).toEqual(['connected', 'disconnected']);
  });

  it("reports the client's status, and its latest to a late subscriber", async () => {
    const { client } = await start({});
    const early: unknown[] = [];
    const late: unknown[] = [];
    client.status.subscribe((status) => early.push(status));
    expect(early).toEqual([]);
    await client.connect();
    client.status.subscribe((status) => late.push(status));
    await client.close();
    await until(() => early.length > 1);
    expect(early).toEqual(['connected', 'disconnected']);
    expect(late).toEqual(early);
  });

  it('keeps listeners that were added before it started', async () => {
    const heard: string[] = [];
    const { client } = await start({
      configure: (app) =>
        app.on(isKino ? 'rendezvousConnected' : 'listening', () => heard.push('server')),
    });
    (client as ClientProxy<any>).on(isKino ? 'rendezvousConnected' : 'connect', () =>
      heard.push('client'),
    );
    await client.connect();
    await until(() => heard.length > 1);
    expect(heard).toEqual(['server', 'client']);
  });

  it('unwraps once it has started, and not before', async () => {
    const { app, client } = await start({});
    const member = isKino ? 'nodes' : 'address';
    expect(() => client.unwrap()).toThrow(
      'Not initialized. Please call the "connect" method first.',
    );
    await client.connect();
    expect(client.unwrap()).toHaveProperty(member, expect.any(Function));
    expect(app.unwrap()).toHaveProperty(member, expect.any(Function));
  });

  it('closes twice, and without having started', async () => {
    const { app, server, client } = await start({});
    for (const each of [createServer(), client, client, app, server]) {
      expect(await each.close()).toBeUndefined();
    }
  });

  it('fails with a code, and runs no handler, once the server has closed', async () => {
    const { started, controllers } = slowWork();
    const { app, server } = await start({ controllers });
    const client = await clientOf(server, impatient);
    await app.close();
    if (isKino) await client.connect();
    const error = await failureOf(ask(client, 'work'));
    expect(error.code).toBe(isKino ? 'NO_ROUTE' : 'ECONNREFUSED');
    expect(started).toEqual([]);
  });

  it('answers accepted work before it shuts down, and starts no more', async () => {
    const { started, finish, controllers } = slowWork();
    let isShutDown = false;
    const { app, server } = await start({
      controllers,
      providers: [
        { provide: 'HOOK', useValue: { onApplicationShutdown: () => (isShutDown = true) } },
      ],
      serverOptions: { gracePeriodMs: 60_000 },
    });
    const [client, other] = [await clientOf(server), await clientOf(server, impatient)];
    const accepted = ask(client, 'work', 'early');
    await until(() => started.length > 0);

    const closing = app.close();
    await failureOf(ask(other, 'work', 'late'));
    expect(isShutDown).toBe(false);
    finish();

    expect(await accepted).toBe('early done');
    await closing;
    expect(isShutDown).toBe(true);
    expect(started).toEqual(['early']);
  });

  it('gives up on work that outlasts the grace period', async () => {
    const { started, controllers } = slowWork();
    const { app, client } = await start({ controllers, serverOptions: { gracePeriodMs: 50 } });
    const failure = failureOf(ask(client, 'work'));
    await until(() => started.length > 0);
    await app.close();
    expect(await failure).toMatchObject(
      isKino ? { code: 'CLOSED' } : { message: 'Connection closed' },
    );
  });

  it('fails the calls that wait when the client closes', async () => {
    const { started, finish, controllers } = slowWork();
    const { client } = await start({ controllers });
    const failure = failureOf(ask(client, 'work'));
    await until(() => started.length > 0);
    await client.close();
    expect(await failure).toMatchObject(
      isKino ? { code: 'CLOSED' } : { message: 'Connection closed' },
    );
    finish();
  });

  it('connects again while the old connection is still closing', async () => {
    const { client } = await start({ controllers: [answering('letters', () => of('a', 'b'))] });
    await ask(client, 'letters');
    const closing = client.close();
    await client.connect();
    expect(await outcomeOf(client.send('letters', {}))).toEqual({ values: ['a', 'b'] });
    await closing;
  });

  it('rejects a connect that a close overtakes', async () => {
    const { server } = await start({});
    const client = closeLater(ClientProxyFactory.create(registration(server)));
    const failure = failureOf(client.connect());
    await client.close();
    expect((await failure).message).toBe('Connection closed');
  });
}
