import { atLeast, atMost, ended, exactly, listed, note, timed, type Row } from '../figures.js';
import { KiB, MiB, mib, ms, whole } from '../figures.js';
import type { Service, Stage } from '../stage.js';

/** What the garbage collector and the allocator may add to memory that is level. */
const SLACK = 32 * MiB;

const allFinished = (stage: Stage, service: Service, count: number) =>
  stage.until(async () => (await service.run('tally')).finished >= count);

/** With a threshold of 16 MiB, 50 channels would hold 800 MiB if the inbox did not stop them. */
export const senders: Row = async (stage) => {
  const [count, events, maxInboxBytes] = [50, 512, 256 * MiB];
  const { caller, service } = await stage.pair({ isStalled: true, threshold: { bytes: 16 * MiB } });
  const before = await service.usage({ collect: true });
  const flooding = caller.run('floodFromMany', count, events, 32 * KiB);
  const unfinished = async () => (await service.run('stats')).inbox.bytes;
  await stage.until(async () => (await unfinished()) >= maxInboxBytes);
  const inbox = await stage.steady(unfinished);
  const full = await service.usage({ collect: true });
  await stage.sleep(5_000);
  const later = await service.usage({ collect: true });
  await service.run('resume');
  await flooding;
  await allFinished(stage, service, count * events);
  // What may be on its way when the inbox fills, by "How memory is counted" in docs/reference.md.
  const onItsWay = count * (maxInboxBytes / 512 + 32 * KiB) + maxInboxBytes / 4;
  return [
    atMost('unfinished input, of 800 MiB offered', inbox, maxInboxBytes + onItsWay, mib),
    note("receiver's memory", `${mib(before.rss)} to ${mib(later.rss)}`),
    // A handler that holds its decoded payload holds it beside the bytes that it came in.
    atMost('its growth', later.rss - before.rss, 2 * maxInboxBytes, mib),
    atMost('its growth in five more seconds', later.rss - full.rss, SLACK, mib),
    exactly('handled after the stall', (await service.run('tally')).finished, count * events),
  ];
};

export const pipeline: Row = async (stage) => {
  const flows = 50_000;
  const { caller, service: last } = await stage.pair({ service: 'c', isStalled: true });
  for (const service of 'ab') await stage.service(caller, { service });
  const feeding = caller.run('feedFlows', flows, 'abc');
  const sent = await stage.steady(() => caller.run('sent'));
  await last.run('resume');
  await feeding;
  await allFinished(stage, last, flows);
  const { finished, outOfOrder } = await last.run('tally');
  return [
    atMost(`sent during the stall, of ${whole(flows)}`, sent, 3 * 1_024),
    exactly('handled in order afterwards', finished - outOfOrder, flows),
  ];
};

export const rings: Row = async (stage) => {
  const flows = 2_000;
  const threshold = { messages: 2 };
  const { caller } = await stage.pair({ service: 'a', threshold });
  for (const service of 'bc') await stage.service(caller, { service, threshold });
  const paths = ['abc', 'bca', 'cab', 'cba', 'ab', 'a'].map((ring) => ring.repeat(4));
  const [outcomes, tookMs] = await timed(caller.run('runFlows', flows, paths));
  return [ended('flows of four laps', outcomes, { replied: flows }), note('time', ms(tookMs))];
};

/** 8,000 values of 64 KiB, with a pause after each. Memory is level if the first quarter set its peak. */
export const stream: Row = async (stage) => {
  const values = 8_000;
  const { caller, service } = await stage.pair();
  const usages = () => Promise.all([service.usage(), caller.usage()]);
  const before = await usages();
  const reading = timed(caller.run('download', values, 64 * KiB, 2));
  await stage.until(async () => (await service.run('tally')).streamed >= values / 4);
  const early = await usages();
  const [{ received, outOfOrder }, tookMs] = await reading;
  const after = await usages();
  return [
    exactly('values of 64 KiB, in order', received - outOfOrder, values),
    ...['producer', 'reader'].flatMap((end, index) => {
      const { peakRss } = after[index]!;
      return [
        note(`${end}'s memory`, `${mib(before[index]!.rss)} to ${mib(peakRss)}`),
        atMost('its growth after the first quarter', peakRss - early[index]!.peakRss, SLACK, mib),
      ];
    }),
    note('time', ms(tookMs)),
  ];
};

/** A client asks for 1,000 replies of 1 MiB, and is stopped before the first. */
export const unread: Row = async (stage) => {
  const [calls, maxOutboxBytes] = [1_000, 128 * MiB];
  // It must not be the loss of the client that frees the memory.
  const { caller, service } = await stage.pair({ isStalled: true, peerTimeoutMs: 60_000 });
  const stopped = await stage.caller({ timeoutMs: 120_000 });
  const before = await service.usage({ collect: true });
  const calling = stopped.run('call', 'large', MiB, calls);
  await stage.until(async () => (await service.run('tally')).started === calls);
  stopped.signal('SIGSTOP');
  await service.run('resume');
  await allFinished(stage, service, calls);
  const { outbox } = await service.run('stats');
  const full = await service.usage({ collect: true });

  await caller.run('startLoad', 4, 'large', 64 * KiB);
  await stage.sleep(5_000);
  const others = await caller.run('stopLoad');
  const later = await service.usage({ collect: true });
  stopped.signal('SIGCONT');
  return [
    atMost('unread replies, of 1,000 MiB asked', outbox.bytes, maxOutboxBytes + MiB, mib),
    note("server's memory", `${mib(before.rss)} to ${mib(later.rss)}, peak ${mib(later.peakRss)}`),
    atMost('its growth', later.rss - before.rss, 2.5 * maxOutboxBytes, mib),
    atMost('its growth in five more seconds', later.rss - full.rss, SLACK, mib),
    atLeast("another client's calls meanwhile", others.sent, 100),
    ended('their failures', others.failures, {}),
    note('the slowest of them', ms(others.slowestMs)),
    note("the stopped client's calls, once it reads", listed(await calling)),
  ];
};
