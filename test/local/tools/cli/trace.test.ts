import { setTimeout as sleep } from 'node:timers/promises';
import { RpcException } from '@nestjs/microservices';
import { ActorResult, create, KinoMessage } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { handles, Stall } from '../../../support/scripted.js';
import { Charge, Order, Receipt, Ship } from '../../../support/traffic.js';
import { until } from '../../../support/waiting.js';
import { cellsOf, useNetwork } from './kino.js';

@KinoMessage('placed')
class Placed {}

const { kino, launch, serve } = useNetwork();
const time = expect.stringMatching(/^[\d.]+ m?s$/);
const ordering = handles(Order, ({ id }) =>
  ActorResult.of(create(Charge, { id }), ActorResult.emit(new Placed())),
);

describe('kino trace', () => {
  it('prints each step with its node and time, and the reply', async () => {
    const orders = await serve(
      'orders',
      handles(Order, ({ id }) => create(Charge, { id })),
    );
    const payments = await serve(
      'payments',
      handles(Charge, ({ id }) => sleep(60, create(Receipt, { id }))),
    );
    const { code, stdout } = await kino(['trace', 'order', '{"id":5}', '--expect', 'receipt']);
    const rows = cellsOf(stdout);
    expect(rows).toEqual([
      ['STEP', 'NODE', 'START', 'TIME', 'RESULT'],
      ['order@1', orders.id, time, time, 'ok'],
      ['└─ charge@1', payments.id, time, time, 'ok'],
      ['└─ receipt@1', '-', '-', '-', 'to the caller'],
      [''],
      ['Reply receipt@1: {"id":5}'],
    ]);
    expect(rows[2]![3]).toMatch(/^(?:(?:[5-9]\d|\d{3})\.\d ms|[\d.]+ s)$/);
    expect(code).toBe(0);
  });

  it('follows an event to each service, and shows a failure where it happened', async () => {
    await serve('orders', ordering);
    await serve(
      'audit',
      handles(Placed, () => {}),
    );
    await serve(
      'mail',
      handles(Placed, () => {}),
    );
    const { id } = await serve(
      'payments',
      handles(Charge, () => Promise.reject(new RpcException('Declined'))),
    );
    const { code, stdout, stderr } = await kino(['trace', 'order', '--one-way', '--json']);
    const [first] = JSON.parse(stdout).steps;
    expect(
      first.steps.map((step: any) => [step.service, step.route, step.error?.code]).toSorted(),
    ).toEqual([
      ['audit', 'placed@1', undefined],
      ['mail', 'placed@1', undefined],
      ['payments', 'charge@1', 'HANDLER_FAILED'],
    ]);
    expect(JSON.parse(stderr).error).toMatchObject({
      code: 'HANDLER_FAILED',
      route: 'charge@1',
      node: id,
    });
    expect(code).toBe(1);
  });

  it('shows an output that no step took', async () => {
    await serve(
      'orders',
      ordering,
      handles(Charge, () => {}),
    );
    const { code, stdout, stderr } = await kino(['trace', 'order', '--one-way']);
    expect(cellsOf(stdout).at(-1)).toEqual(['└─ placed@1', '-', '-', '-', 'NOT TAKEN by any step']);
    expect(stderr).toContain('NO_ROUTE: No step took "placed@1".');
    expect(code).toBe(1);
  });

  it('shows where a flow has stuck when it is interrupted', async () => {
    const stall = new Stall();
    await serve(
      'orders',
      handles(Order, ({ id }) => create(Ship, { id })),
    );
    const shipping = await serve('shipping', handles(Ship, stall.script));
    const { child, ended } = launch(['trace', 'order', '--expect', 'receipt']);
    await stall.run(1);
    // The tool has then read the report that the step started.
    await until(() => shipping.client.stats().channels.length === 0);
    child.kill('SIGINT');
    const { code, stdout, stderr } = await ended;
    stall.open();
    expect(cellsOf(stdout).at(-1)).toEqual(['└─ ship@1', shipping.id, time, '-', 'UNFINISHED']);
    expect([code, stderr]).toEqual([1, 'kino: CANCELLED: Interrupted before the flow ended.\n']);
  });
});
