/** Partial failures: nothing has crashed, and every option has its default. */
import { atLeast, atMost, ended, note, timed, type Figure, type Row } from '../figures.js';
import { mib, ms, whole } from '../figures.js';
import type { commands } from '../programs/clinic.js';
import type { Outcomes } from '../programs/load.js';
import type { Stage } from '../stage.js';

const percent = (share: number): string => `${(100 * share).toFixed(1)}%`;

function failedShare({ replied = 0, ...failures }: Outcomes): number {
  const failed = Object.values(failures).reduce((sum, calls) => sum + calls, 0);
  return failed / (failed + replied);
}

export async function clinic(stage: Stage, { replicas = 1, heapMiB = 0 } = {}) {
  const env = heapMiB > 0 ? { NODE_OPTIONS: `--max-old-space-size=${heapMiB}` } : {};
  const spawn = () => stage.spawn<typeof commands>('clinic', env);
  await stage.rendezvous();
  const { address: rendezvous } = stage;
  const services = Array.from({ length: replicas }, spawn);
  const caller = spawn();
  const nodes = services.map((each) => each.run('serve', { rendezvous, service: 'service' }));
  await caller.run('connect', { rendezvous }, await Promise.all(nodes));
  return { caller, services, service: services[0]! };
}

/** One replica of three throws at once, while the others take 50 ms. */
const sick: Row = async (stage) => {
  const figures: Figure[] = [];
  for (const rate of [100, 500]) {
    const { caller, service } = await clinic(stage, { replicas: 3 });
    await caller.run('callAtRate', rate, 1_000);
    await service.run('become', 'throwing');
    const early = await caller.run('callAtRate', rate, 2_000);
    const later = await caller.run('callAtRate', rate, 20_000);
    await service.run('become', 'healthy');
    const start = performance.now();
    for (let share = 0; share < 0.25 && performance.now() - start < 60_000;) {
      const before = await service.run('served');
      await caller.run('callAtRate', rate, 1_000);
      share = ((await service.run('served')) - before) / rate;
    }
    figures.push(
      note(`at ${rate} a second: failed in the first 2 s`, percent(failedShare(early))),
      atMost('failed in the next 20 s', failedShare(later), 0.05, percent),
      atMost('its share is back after', performance.now() - start, 30_000, ms),
    );
    await stage.clear();
  }
  return figures;
};

/** Handlers that never settle fill a channel, and then their database recovers. */
const stuck: Row = async (stage) => {
  const { caller, service } = await clinic(stage);
  await service.run('become', 'hanging');
  const during = await caller.run('call', 60, 100_000, 500);
  await service.run('become', 'healthy');
  const isBack = async () => (await caller.run('call', 1, 100_000, 500)).replied === 1;
  const [, tookMs] = await timed(stage.until(isBack));
  return [
    ended('calls of 100 kB during the stall', during, { TIMEOUT: 60 }),
    atMost('the route works again after', tookMs, 11_000, ms),
    ended('calls afterwards', await caller.run('call', 600, 100_000, 30_000), { replied: 600 }),
  ];
};

const listener: Row = async (stage) => {
  const { caller, service } = await clinic(stage);
  await service.run('become', 'hanging');
  const start = Date.now();
  await caller.run('startProducing', 1, 1);
  await stage.sleep(12_000);
  const after = async (end: typeof caller) =>
    ((await end.run('warnedAt', 'has finished none')) ?? Infinity) - start;
  return [
    atMost('the producer says why it waits after', await after(caller), 10_000, ms),
    atMost('the listener says so after', await after(service), 10_000, ms),
  ];
};

/** A process that runs out of heap ends the row. */
const heap: Row = async (stage) => {
  const figures: Figure[] = [];
  for (const heapMiB of [128, 512]) {
    const tiny = await clinic(stage, { heapMiB });
    await tiny.service.run('become', 'hanging');
    const idle = await tiny.caller.usage({ collect: true });
    const { sent, refusal = 'nothing' } = await tiny.caller.run('emitUntilRefused', 5_000_000);
    const grown = (await tiny.caller.usage({ collect: true })).heap - idle.heap;
    const { outbox } = await tiny.caller.run('stats');
    figures.push(
      ended(`${heapMiB} MiB: tiny events end with`, { [refusal]: 1 }, { OVERLOADED: 1 }),
      note('after', `${whole(sent)} of ${whole(grown / sent)} bytes each`),
      note(
        "heap with the app's subscriptions, and outbox",
        `${mib(grown)} and ${mib(outbox.bytes)}`,
      ),
    );
    await stage.clear();

    const { service } = await clinic(stage, { heapMiB });
    await service.run('become', 'hanging');
    const sender = stage.spawn<typeof commands>('clinic');
    await sender.run('connect', { rendezvous: stage.address }, []);
    await sender.run('startProducing', 50, 500);
    const inbox = await stage.steady(async () => (await service.run('stats')).inbox.bytes);
    const usage = await service.usage({ collect: true });
    figures.push(
      note('50 senders of JSON rows: the inbox stops at', mib(inbox)),
      atMost("the receiver's heap", usage.heap, 0.6 * heapMiB * 2 ** 20, mib),
    );
    await stage.clear();
  }
  return figures;
};

const pause: Row = async (stage) => {
  const { caller, service } = await clinic(stage);
  const figures: Figure[] = [];
  for (const [name, paused] of Object.entries({ caller, service })) {
    await caller.run('call', 10, 1, 1_000);
    await paused.run('loseTime', 2_000);
    let replied = 0;
    for (let call = 0; call < 50; call++) {
      replied += (await caller.run('call', 1, 1, 1_000)).replied ?? 0;
    }
    figures.push(atLeast(`answered, of 50 after the ${name} pauses`, replied, 47));
  }
  return figures;
};

const patterns: Row = async (stage) => {
  const { caller } = await clinic(stage);
  const few = await caller.run('callUnhandled', 5_000);
  const many = await caller.run('callUnhandled', 50_000);
  return [
    ended('requests that nobody handles', many.outcomes, { NO_ROUTE: 50_000 }),
    note('CPU for 5,000 and for 50,000', `${ms(few.cpuMs)} and ${ms(many.cpuMs)}`),
    atMost('their ratio', many.cpuMs / few.cpuMs, 15),
  ];
};

export const badDays = { sick, stuck, listener, heap, pause, patterns };
