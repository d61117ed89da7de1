import { atMost, exactly, KiB, MiB, mib, ms, note, timed, whole, type Row } from '../figures.js';
import type { Caller, Service, Stage } from '../stage.js';

const EVENTS = 100_000;
/** Peaks count as the same within this much: the garbage collector's timing moves them. */
const SLACK = 32 * MiB;

/** Awaited 1 KiB events at a handler that finishes 10,000 a second at most. */
async function measure(stage: Stage, pair: { caller: Caller; service: Service }, events: number) {
  const { caller, service } = pair;
  await caller.run('call', 'ping', {});
  const { rss: before } = await service.usage();
  await caller.run('startProbe');
  const handled = async () => {
    await caller.run('flood', events, KiB);
    await stage.until(async () => (await service.run('tally')).finished >= events);
  };
  const [, tookMs] = await timed(handled());
  const { slowestMs, failures } = await caller.run('stopLoad');
  const { peakRss, heap } = await service.usage({ collect: true });
  const sender = await caller.usage();
  const tally = await service.run('tally');
  await stage.clear();
  return {
    ...tally,
    events,
    tookMs,
    peakRss,
    heap,
    memory: `${mib(before)} to ${mib(peakRss)}`,
    senderPeakRss: sender.peakRss,
    slowestMs: Object.keys(failures).length > 0 ? Infinity : slowestMs,
  };
}

export const flood: Row = async (stage) => {
  const short = await measure(stage, await stage.pair(), EVENTS);
  const long = await measure(stage, await stage.pair(), 10 * EVENTS);
  const tcp = await measure(stage, await stage.tcpPair(), EVENTS);
  const onTcp = `Nest TCP, ${whole(EVENTS)}`;
  return [
    ...[short, long].flatMap((run) => {
      const size = whole(run.events);
      return [
        exactly(`${size}: handled in order`, run.finished - run.outOfOrder, run.events),
        atMost(`${size}: most unfinished`, run.peakUnfinished, 1_024),
        atMost(`${size}: slowest on another route`, run.slowestMs, 100, ms),
        note(`${size}: receiver's memory`, run.memory),
        note(`${size}: sender's peak`, mib(run.senderPeakRss)),
        note(`${size}: time`, ms(run.tookMs)),
      ];
    }),
    atMost("receiver's peak, long over short", long.peakRss - short.peakRss, SLACK, mib),
    // Now and then V8 lets some 70 MiB more garbage gather, at either length. This tells that apart.
    atMost('its live heap, long over short', long.heap - short.heap, 4 * MiB, mib),
    note(`${onTcp}: most unfinished`, whole(tcp.peakUnfinished)),
    note(`${onTcp}: slowest on another route`, ms(tcp.slowestMs)),
    note(`${onTcp}: receiver's memory`, tcp.memory),
    note(`${onTcp}: sender's peak`, mib(tcp.senderPeakRss)),
    note(`${onTcp}: time`, ms(tcp.tookMs)),
  ];
};
