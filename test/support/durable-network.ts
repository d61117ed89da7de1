import type { Type } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { KinoModule, ServerKino, type KinoOptions } from 'nestjs-kino';
import { DurableHub, DurableModule, type DurableOptions } from 'nestjs-kino/postgres';
import { TestNetwork } from 'nestjs-kino/testing';
import { closeLater } from './closing.js';
import { recordingLogger } from './logs.js';

/** Apps on a `TestNetwork`, where they can be crashed. */
export function durableNetwork() {
  const network = closeLater(new TestNetwork());
  async function start(
    service: string,
    controllers: Type[],
    durable?: DurableOptions,
    kino: KinoOptions = {},
  ) {
    const imports = [
      KinoModule.forRoot({ service }),
      ...(durable ? [DurableModule.forRoot(durable)] : []),
    ];
    const builder = Test.createTestingModule({ imports, controllers }).setLogger(recordingLogger);
    const app = await network.start(builder, kino);
    const id = app.get(ServerKino).nodeId;
    return {
      id,
      durable: (durable && app.get(DurableHub))!,
      close: () => app.close(),
      crash: () => network.crash(id),
    };
  }
  return { network, start };
}
