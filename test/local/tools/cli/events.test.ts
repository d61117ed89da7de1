import { RpcException } from '@nestjs/microservices';
import { describe, expect, it } from 'vitest';
import { hears } from '../../../support/scripted.js';
import { cellsOf, useNetwork } from './kino.js';

const { kino, serve } = useNetwork();

describe('kino emit and kino broadcast', () => {
  it('reach one replica of each service, or every node, and say which', async () => {
    const heard: string[] = [];
    const ids: string[] = [];
    for (const service of ['audit', 'mail', 'mail']) {
      const { id } = await serve(
        service,
        hears('signed.up', ({ n }) => void heard.push(`${service} ${n}`)),
      );
      ids.push(id);
    }
    const emitted = await kino(['emit', 'signed.up', '{"n":1}']);
    expect(emitted.code).toBe(0);
    expect(cellsOf(emitted.stdout).map((row) => [row[0], row[3]])).toEqual([
      ['SERVICE', 'RESULT'],
      ['audit', 'handled'],
      ['mail', 'handled'],
    ]);
    expect(heard.splice(0).toSorted()).toEqual(['audit 1', 'mail 1']);

    const { handlers } = JSON.parse(
      (await kino(['broadcast', 'signed.up', '{"n":2}', '--json'])).stdout,
    );
    expect(handlers.map(({ node }: any) => node)).toEqual(ids.toSorted());
    expect(heard.toSorted()).toEqual(['audit 2', 'mail 2', 'mail 2']);
  });

  it('fail when nobody listens', async () => {
    expect(await kino(['emit', 'signed.up'])).toEqual({
      code: 1,
      stdout: '',
      stderr:
        'kino: NO_ROUTE: Nothing listens to "signed.up". "kino routes" lists what there is.\n',
    });
  });

  it('fail when a handler makes the event a dead letter', async () => {
    const { id } = await serve(
      'mail',
      hears('signed.up', () => Promise.reject(new RpcException('No address'))),
    );
    expect(await kino(['emit', 'signed.up'])).toMatchObject({
      code: 1,
      stderr: `kino: HANDLER_FAILED: The handler of "signed.up" on ${id} failed: No address\n`,
    });
  });
});
