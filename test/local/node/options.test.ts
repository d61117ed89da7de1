import { Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { ClientKino, KINO_OPTIONS, KinoModule, MessageHub } from 'nestjs-kino';
import { MemoryNetwork } from 'nestjs-kino/testing';
import { RendezvousModule, RendezvousServer, ServerKino, type KinoOptions } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { closeLater } from '../../support/closing.js';
import { compile, startApp } from '../../support/cluster.js';
import { answering } from '../../support/handlers.js';
import { recordingLogger } from '../../support/logs.js';
import { ask } from '../../support/traffic.js';
import { failureOf } from '../../support/waiting.js';

const networked = { rendezvous: '127.0.0.1:1', network: new MemoryNetwork() };
const codec = { name: 'mine', encode: () => Buffer.alloc(0), decode: () => null };

const BAD_OPTIONS: [object, RegExp][] = [
  [{ servce: 'a' }, /Unknown key "servce".*service/],
  [{ threshold: { message: 1 } }, /Unknown key "message".*threshold/],
  [{ rendezvous: undefined }, /"rendezvous".*environment variable/],
  [{ rendezvous: '' }, /rendezvous/],
  [{ rendezvous: ' , ' }, /rendezvous/],
  [{ rendezvous: [] }, /rendezvous/],
  [{ rendezvous: [undefined] }, /rendezvous/],
  [{ secret: '' }, /secret/],
  [{ secret: ' \n' }, /secret/],
  [{ service: '' }, /service/],
  [{ service: 7 }, /service/],
  [{ insecure: 'true' }, /insecure/],
  [{ codec: 'xml' }, /codec.*'json' or 'msgpack'/],
  [{ codec: null }, /codec/],
  [{ codec: { name: 'mine' } }, /codec.*encode/],
  [{ codec: { ...codec, name: 'json' } }, /codec\.name/],
  [{ serializer: () => {} }, /serializer.*serialize\(\)/],
  [{ deserializer: {} }, /deserializer.*deserialize\(\)/],
  [{ timeoutMs: '1000' }, /timeoutMs.*'1000'/],
  [{ timeoutMs: 0 }, /timeoutMs/],
  [{ routeTimeoutMs: -1 }, /routeTimeoutMs/],
  [{ gracePeriodMs: NaN }, /gracePeriodMs/],
  [{ peerTimeoutMs: 0 }, /peerTimeoutMs/],
  [{ maxMessageBytes: '16mb' }, /maxMessageBytes/],
  [{ maxInboxBytes: 0 }, /maxInboxBytes/],
  [{ maxOutboxBytes: -1 }, /maxOutboxBytes/],
  [{ maxHops: 1.5 }, /maxHops/],
  [{ threshold: 10 }, /threshold/],
  [{ listen: '127.0.0.1:0' }, /"listen" needs "rendezvous"/],
  [{ ...networked, listen: '127.0.0.1' }, /listen/],
  [{ ...networked, listen: 70_000 }, /listen/],
  [{ ...networked, advertise: '0.0.0.0:1' }, /advertise/],
];

const MALFORMED_ADDRESSES = [
  'localhost',
  ':7400',
  'localhost:',
  'localhost:port',
  'localhost:0',
  'localhost:65536',
  'http://localhost:7400',
  'local host:7400',
  '127.0.0.256:7400',
  '::1:7400',
  '[::zz]:7400',
  '0.0.0.0:7400',
  7400,
];

describe('options', () => {
  it.each(BAD_OPTIONS)('refuse %j by name, wherever they are given', async (options, message) => {
    expect(() => new ServerKino(options)).toThrow(message);
    expect(() => new ClientKino(options)).toThrow(message);
    await expect(compile({ imports: [KinoModule.forRoot(options)] })).rejects.toThrow(message);
  });

  it.each(MALFORMED_ADDRESSES)('refuse the address %j, and show a good one', (address) => {
    for (const rendezvous of [address, ['127.0.0.1:7400', address]]) {
      const constructing = () => new ServerKino({ rendezvous } as KinoOptions);
      expect(constructing).toThrow(/rendezvous.*such as "[\d.]+:7400"/);
      expect(constructing).toThrow(String(address));
    }
  });

  it('take `to` on a client only', () => {
    expect(() => new ServerKino({ to: 'math' } as KinoOptions)).toThrow('"to"');
    expect(() => new ClientKino({ to: '' })).toThrow('to');
  });

  it.each([
    [{ port: 7400 }, '"port"'],
    [{ listen: 'nowhere' }, 'listen'],
    [{ secret: '' }, 'secret'],
  ])('of the rendezvous refuse %j by name', async (options, name) => {
    const imports = [RendezvousModule.forRoot(options as object)];
    await expect(compile({ imports })).rejects.toThrow(name);
  });

  it('must name the service of a networked node that has handlers', async () => {
    const starting = startApp({ options: networked, controllers: [answering('sum', () => 1)] });
    expect((await failureOf(starting)).message).toMatch(/"sum".*"service"/);
  });

  it("must be KinoModule's for a local handler", async () => {
    const module = await compile({ controllers: [answering('sum', () => 1, { local: true })] });
    const app = closeLater(module.createNestMicroservice({ strategy: new ServerKino() }));
    await expect(app.listen()).rejects.toThrow(/"sum".*KinoModule/);
  });

  it('of a pattern handler are checked, and extras for other transports left alone', async () => {
    const starting = (extras: object) =>
      startApp({ controllers: [answering('sum', () => 1, extras)] });
    await expect(starting({ everyReplica: 1 })).rejects.toThrow(/sum.*everyReplica/);
    expect(await ask(closeLater(await starting({ qos: 2 })).client, 'sum')).toBe(1);
  });
});

describe('KinoModule', () => {
  @Injectable()
  class Config {
    readonly service = 'configured';

    createKinoOptions() {
      return { service: this.service };
    }
  }

  @Module({ providers: [Config], exports: [Config] })
  class ConfigModule {}

  it('gives every module one node, through its server, client and hub', async () => {
    @Injectable()
    class Consumer {
      constructor(
        readonly server: ServerKino,
        readonly client: ClientKino,
        readonly hub: MessageHub,
      ) {}
    }
    @Module({ providers: [Consumer] })
    class FeatureModule {}
    const { app, id } = closeLater(await startApp({ imports: [FeatureModule] }));
    const { server, client, hub } = app.get(Consumer);
    expect([server.nodeId, client.nodeId]).toEqual([id, id]);
    expect(hub).toBeInstanceOf(MessageHub);
  });

  it.each(
    Object.entries({
      useFactory: {
        imports: [ConfigModule],
        inject: [Config],
        useFactory: async ({ service }: Config) => ({ service }),
      },
      useClass: { useClass: Config },
      useExisting: { imports: [ConfigModule], useExisting: Config },
    }),
  )('takes its options by forRootAsync with %s', async (_, options) => {
    const module = closeLater(await compile({ imports: [KinoModule.forRootAsync(options)] }));
    expect(module.get(ClientKino).nodes()).toMatchObject([{ service: 'configured' }]);
  });

  it('lets a test override its options', async () => {
    const module = await Test.createTestingModule({ imports: [KinoModule.forRoot(networked)] })
      .overrideProvider(KINO_OPTIONS)
      .useValue({ service: 'overridden' })
      .setLogger(recordingLogger)
      .compile();
    expect(closeLater(module).get(ClientKino).nodes()).toMatchObject([{ service: 'overridden' }]);
  });

  it('refuses to be imported twice', async () => {
    const imports = [KinoModule.forRoot({ service: 'a' }), KinoModule.forRoot({ service: 'b' })];
    await expect(compile({ imports })).rejects.toThrow('imported twice');
  });
});

describe('RendezvousModule', () => {
  it('listens on 127.0.0.1:7400 unless told otherwise, and has forRootAsync', async () => {
    const useFactory = async () => ({ network: new MemoryNetwork() });
    const module = await compile({ imports: [RendezvousModule.forRootAsync({ useFactory })] });
    await closeLater(module).init();
    expect(module.get(RendezvousServer).address).toBe('127.0.0.1:7400');
  });
});
