import { describe, expect, it } from 'vitest';
import { Backlogs } from '../../../../lib/tools/dashboard/backlogs.js';
import { excerptOf } from '../../../../lib/tools/dashboard/trouble.js';
import type { SurveyedNode } from '../../../../lib/tools/inspect/survey.js';
import { range } from '../../../support/traffic.js';

function row(route: string, more: object = {}) {
  return {
    producer: 'orders',
    service: 'mail',
    route,
    backlog: 1,
    oldestMs: 0,
    parked: 0,
    ...more,
  };
}

const replica = (durable: unknown, service = 'orders') =>
  ({ service, report: { stats: { durable } } }) as SurveyedNode;

function viewAt(now: number, nodes: SurveyedNode[], backlogs = new Backlogs()) {
  backlogs.update(now, nodes);
  return excerptOf(backlogs.rows());
}

describe('the dashboard’s durable backlogs', () => {
  it('count a producer once, though one of its replicas has measured nothing yet', () => {
    const orders = [[], [row('news')], [row('news')], []].map((rows) => replica(rows));
    expect(viewAt(0, [...orders, replica([row('news')], 'stock')]).items).toMatchObject([
      { producer: 'orders', listener: 'mail', backlog: 1, staleMs: undefined },
      { producer: 'stock' },
    ]);
  });

  it('put the parked and the old first, so that the bound leaves out others', () => {
    const rows = [
      ...range(100).map((index) => row(`fresh ${index}`, { oldestMs: 29_999 })),
      row('old', { oldestMs: 30_000 }),
      row('parked', { parked: 1 }),
    ];
    const { total, items } = viewAt(0, [replica(rows)]);
    expect([total, items.length]).toEqual([102, 50]);
    expect(items.slice(0, 3)).toMatchObject([
      { route: 'parked' },
      { route: 'old', isOld: true },
      { route: 'fresh 0', isOld: false },
    ]);
  });

  it('stay as stale while a producer is silent, and for a minute after it has gone', () => {
    const backlogs = new Backlogs();
    const silent = { service: 'orders', report: undefined } as SurveyedNode;
    viewAt(0, [replica([row('news')])], backlogs);
    expect(viewAt(100_000, [silent], backlogs).items).toMatchObject([{ staleMs: 100_000 }]);
    expect(viewAt(160_000, [], backlogs).items).toMatchObject([{ staleMs: 160_000 }]);
    expect(viewAt(160_001, [], backlogs).items).toEqual([]);
  });

  it('go at once when their producer no longer reports them', () => {
    const backlogs = new Backlogs();
    viewAt(0, [replica([row('news')])], backlogs);
    expect(viewAt(1_000, [replica([])], backlogs).total).toBe(0);
  });

  it('leave out whatever has the wrong shape', () => {
    const wrong = [
      { route: 1 },
      { service: {} },
      { backlog: '1' },
      { oldestMs: Infinity },
      { parked: -1 },
    ].map((fields) => row('wrong', fields));
    const nodes = [
      replica('text', 'a'),
      replica({ length: 1 }, 'b'),
      replica([null, 7, {}, ...wrong, row('news')]),
    ];
    expect(viewAt(0, nodes).items).toMatchObject([{ route: 'news' }]);
  });

  it('have a row without a listener only for messages that stay without one', () => {
    const rows = [
      row('in passing', { service: null, oldestMs: 4_999 }),
      row('unheard', { service: null, oldestMs: 5_000 }),
    ];
    expect(viewAt(0, [replica(rows)]).items).toMatchObject([
      { route: 'unheard', listener: undefined },
    ]);
  });
});
