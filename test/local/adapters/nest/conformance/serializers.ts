import { RpcException } from '@nestjs/microservices';
import { of } from 'rxjs';
import { expect, it } from 'vitest';
import { answering, hearing } from '../../../../support/handlers.js';
import { INTERNAL_ERROR, outcomeOf } from '../../../../support/replies.js';
import { ask } from '../../../../support/traffic.js';
import { failureOf, until } from '../../../../support/waiting.js';
import { NEST_HAS } from './nest-features.js';
import type { Transport } from './transport.js';

const controllers = [
  answering('echo', (data) => data),
  answering('count', () => of(1, 2, 3)),
  answering('fail', () => Promise.reject(new RpcException('test'))),
];

const REFUSED = { status: 'error', message: 'test' };

/** Hides the whole packet in one field, as an encrypting serializer does. */
const sealing = {
  serializer: { serialize: (packet: unknown) => ({ sealed: btoa(JSON.stringify(packet)) }) },
  deserializer: { deserialize: async ({ sealed }: any) => JSON.parse(atob(sealed)) },
};

function spy() {
  const packets: any[] = [];
  const pass = (packet: any) => (packets.push({ ...packet }), packet);
  return { packets, serialize: pass, deserialize: pass };
}

export function serializers({ start }: Transport) {
  it('carries values, streams and errors in a format of their own', async () => {
    const { client } = await start({ controllers, serverOptions: sealing, clientOptions: sealing });
    expect(await outcomeOf(client.send('echo', { a: 1 }))).toEqual({ values: [{ a: 1 }] });
    expect(await outcomeOf(client.send('count', {}))).toEqual({ values: [1, 2, 3] });
    expect(await failureOf(ask(client, 'fail'))).toEqual(REFUSED);
  });

  it.runIf(NEST_HAS.dispatchHook)('carries events and their metadata in that format', async () => {
    const heard: unknown[] = [];
    const { client } = await start({
      controllers: [hearing('event', (data, context) => heard.push(data, context.getMetadata()))],
      serverOptions: sealing,
      clientOptions: sealing,
    });
    client.setOnDispatchHook((packet) => (packet.metadata = { trace: '1' }));
    client.emit('event', 'news');
    await until(() => heard.length > 0);
    expect(heard).toEqual(['news', { trace: '1' }]);
  });

  it('shows each of the four the whole packet, with one id throughout', async () => {
    const [sent, received, answered, returned] = [spy(), spy(), spy(), spy()];
    const { client } = await start({
      controllers,
      clientOptions: { serializer: sent, deserializer: returned },
      serverOptions: { deserializer: received, serializer: answered },
    });
    await ask(client, 'echo', 'hello');

    const { id } = sent.packets[0];
    expect(id).toEqual(expect.any(String));
    expect(sent.packets).toEqual([{ id, pattern: 'echo', data: 'hello' }]);
    expect(received.packets).toEqual(sent.packets);
    expect(answered.packets).toEqual([{ id, response: 'hello', isDisposed: true }]);
    expect(returned.packets).toEqual(answered.packets);
  });

  it('shows the packet of an event without an id', async () => {
    const received = spy();
    const { client } = await start({
      controllers: [hearing('event', () => {})],
      serverOptions: { deserializer: received },
    });
    client.emit('event', 1);
    await until(() => received.packets.length > 0);
    expect(received.packets).toEqual([{ pattern: 'event', data: 1 }]);
  });

  it('works with a serializer on the client alone', async () => {
    const serializer = { serialize: (packet: any) => ({ ...packet, data: [packet.data] }) };
    const { client } = await start({ controllers, clientOptions: { serializer } });
    expect(await ask(client, 'echo', 1)).toEqual([1]);
  });

  it('works with a serializer on the server alone', async () => {
    const serializer = {
      serialize: (packet: any) =>
        packet.err ? { ...packet, err: [packet.err] } : { ...packet, response: [packet.response] },
    };
    const { client } = await start({ controllers, serverOptions: { serializer } });
    expect(await ask(client, 'echo', 1)).toEqual([1]);
    expect(await failureOf(ask(client, 'fail'))).toEqual([REFUSED]);
  });

  it("lets a server's deserializer supply the metadata", async () => {
    const deserializer = { deserialize: (packet: any) => ({ ...packet, metadata: { by: 'me' } }) };
    const { client } = await start({
      controllers: [answering('metadata', (_, context) => context.getMetadata() ?? 'none')],
      serverOptions: { deserializer },
    });
    expect(await ask(client, 'metadata')).toEqual({ by: 'me' });
  });

  it('lets deserializers hand over bytes intact', async () => {
    const reviving = (key: string) => ({
      deserializer: {
        deserialize: (packet: any) => ({ ...packet, [key]: Buffer.from(packet[key]) }),
      },
    });
    const { client } = await start({
      controllers: [answering('bytes', (bytes) => Buffer.concat([bytes, Buffer.of(255)]))],
      serverOptions: reviving('data'),
      clientOptions: reviving('response'),
    });
    expect(await ask(client, 'bytes', Buffer.of(0, 1, 2, 3))).toEqual(Buffer.of(0, 1, 2, 3, 255));
  });

  it("fails the one call on which the client's serializer throws", async () => {
    const serializer = {
      serialize(packet: any) {
        if (packet.data === 'bad') throw new Error('cannot serialize');
        return packet;
      },
    };
    const { client } = await start({ controllers, clientOptions: { serializer } });
    expect((await failureOf(ask(client, 'echo', 'bad'))).message).toContain('cannot serialize');
    expect(await ask(client, 'echo', 'good')).toBe('good');
  });

  it("answers with the unknown error when the server's serializer throws", async () => {
    const serializer = {
      serialize(packet: any) {
        if (packet.response === 'bad') throw new Error('private');
        return packet;
      },
    };
    const { client } = await start({ controllers, serverOptions: { serializer } });
    expect(await failureOf(ask(client, 'echo', 'bad'))).toEqual(INTERNAL_ERROR);
    expect(await ask(client, 'echo', 'good')).toBe('good');
  });
}
