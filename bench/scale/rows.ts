import { atMost, exactly, KiB, mib, ms, note, timed, whole } from '../resilience/figures.js';
import type { Figure } from '../resilience/figures.js';
import { accessFile } from '../support/access.js';
import { range, Site } from './site.js';

const IDLE_MS = 10_000;
/** Longer than a restarted member is silent, and than a new leader waits for its nodes. */
const SETTLE_MS = 2_000;
const HOSTS = 4;

const percent = (msPerSecond: number) => `${(msPerSecond / 10).toFixed(1)}% of a core`;
const kib = (bytes: number) => `${whole(bytes / KiB)} KiB`;
const names = (prefix: string, count: number) => range(count).map((index) => `${prefix}${index}`);
const firstRoute = (service: string) => `${service}.route-0`;

/** How much a running total grows in a second, while nothing is asked of the network. */
async function idleRate(site: Site, read: () => number | Promise<number>): Promise<number> {
  await site.sleep(SETTLE_MS);
  const before = await read();
  const [, tookMs] = await timed(site.sleep(IDLE_MS));
  return (((await read()) - before) / tookMs) * 1_000;
}

/** A few processes, and what starts any number of nodes at once, spread over them. */
async function startHosts(site: Site) {
  const hosts = await Promise.all(range(HOSTS).map(() => site.host()));
  const join = (services: string[], routesEach: number) =>
    Promise.all(
      hosts.map((host, turn) => {
        const share = services.filter((_, index) => index % HOSTS === turn);
        return host.run('start', site.options, share, routesEach, site.access?.credentials ?? {});
      }),
    );
  return { hosts, join };
}

/** A node starts at the moment that the leader is killed, and another calls it. */
export async function failover(site: Site): Promise<Figure[]> {
  const [caller, host] = await Promise.all([site.caller(), site.host()]);
  const times: number[] = [];
  for (const service of names('newcomer', 9)) {
    // The leader renews its lease in a rhythm, and should die at any point of that.
    await site.sleep(SETTLE_MS + Math.random() * 300);
    const { address, member } = await site.leader();
    const replace = async (): Promise<void> => {
      await member.stop('SIGKILL');
      await host.run('start', site.options, [service], 1);
      await caller.run('call', [firstRoute(service)]);
    };
    times.push((await timed(replace()))[1]);
    await site.startMember(address);
  }
  times.sort((a, b) => a - b);
  return [
    note('kill -9 to a new node called, best of 9', ms(times[0]!)),
    note('  median', ms(times[4]!)),
    atMost('  worst', times[8]!, 3_000, ms),
  ];
}

/** 200 nodes of 50 routes join at once, by turns with the secret alone and under an access file. */
export async function access(): Promise<Figure[]> {
  const services = names('service', 200);
  const rights = services.map((service) => [service, { handle: [`${service}.*`] }]);
  const file = accessFile({ caller: { send: ['*'] }, ...Object.fromEntries(rights) });
  const times: [number[], number[]] = [[], []];
  for (const turn of range(6)) {
    const site = new Site(turn % 2 ? file : undefined);
    try {
      await site.start();
      const [caller, { join }] = await Promise.all([site.caller(), startHosts(site)]);
      const joined = join(services, 50).then(() => caller.run('waitFor', services.map(firstRoute)));
      times[turn % 2]!.push((await timed(joined))[1]);
    } finally {
      await site.close();
    }
  }
  const [plain, guarded] = times.map((each) => each.toSorted((a, b) => a - b)[1]!) as [
    number,
    number,
  ];
  return [
    note('200 join with a secret, median of 3', ms(plain)),
    atMost('  under an access file', guarded, 2 * plain, ms),
  ];
}

/** `size` nodes of 50 routes join at once. */
export async function crowd(site: Site, size: number): Promise<Figure[]> {
  const { member: leader } = await site.leader();
  const [caller, { hosts, join }] = await Promise.all([site.caller(), startHosts(site)]);
  const services = names('service', size);
  const [empty, cpuBefore] = [await leader.usage(), await leader.run('cpuMs')];

  const [, joinMs] = await timed(
    join(services, 50).then(() => caller.run('waitFor', services.map(firstRoute))),
  );
  const joinCpuMs = (await leader.run('cpuMs')) - cpuBefore;
  const fewestRoutes = async () =>
    Math.min(...(await Promise.all(hosts.map((host) => host.run('fewestRoutes')))));
  while ((await fewestRoutes()) < size * 50) await site.sleep(100);
  const { bytes } = await site.probe();
  const snapshotBytes = bytes.heard;
  const [idleBytes, idleCpu] = await Promise.all([
    idleRate(site, () => bytes.heard + bytes.sent),
    idleRate(site, () => leader.run('cpuMs')),
  ]);
  const full = await leader.usage();
  const losses = (await Promise.all(hosts.map((host) => host.run('losses')))).flat();

  return [
    note('all listed, and known to a caller', ms(joinMs)),
    exactly('routes known to every node', await fewestRoutes(), size * 50),
    exactly('evictions', losses.length, 0),
    ...[...new Set(losses)].map((reason) => note('  a reason', reason)),
    note("leader's memory, before and after", `${mib(empty.rss)}, ${mib(full.rss)}`),
    note("leader's CPU for the joining", ms(joinCpuMs)),
    note("leader's CPU when idle", percent(idleCpu)),
    note('snapshot, with the handshake', kib(snapshotBytes)),
    note("an idle node's control bytes a second", whole(idleBytes)),
  ];
}

/** One node with 2,000 routes. */
export async function routes(site: Site): Promise<Figure[]> {
  const [caller, host] = await Promise.all([site.caller(), site.host()]);
  const all = names('wide.route-', 2_000);
  const [, joinMs] = await timed(
    host.run('start', site.options, ['wide'], all.length).then(() => caller.run('waitFor', all)),
  );
  const [, callMs] = await timed(caller.run('call', all));
  return [
    note('2,000 routes known to a caller', ms(joinMs)),
    note('a first call to each, all at once', ms(callMs)),
    note('snapshot, with the handshake', kib((await site.probe()).bytes.heard)),
    note("the node's memory", mib((await host.usage({ collect: true })).rss)),
    exactly("the caller's links", await caller.run('openLinks'), 1),
  ];
}

/** One node talks to 500 others. */
export async function peers(site: Site): Promise<Figure[]> {
  const [caller, { join }] = await Promise.all([site.caller(), startHosts(site)]);
  const services = names('peer', 500);
  const all = services.map(firstRoute);
  await join(services, 1);
  await caller.run('waitFor', all);

  const before = await caller.usage({ collect: true });
  const [, firstMs] = await timed(caller.run('call', all));
  const idleCpu = await idleRate(site, () => caller.run('cpuMs'));
  const [, secondMs] = await timed(caller.run('call', all));
  const after = await caller.usage({ collect: true });
  return [
    note('a first call to each of 500, all at once', ms(firstMs)),
    note('a second call to each', ms(secondMs)),
    exactly('open links', await caller.run('openLinks'), services.length),
    exactly('peers lost', await caller.run('peersLost'), 0),
    note('memory, before and after', `${mib(before.rss)}, ${mib(after.rss)}`),
    note('descriptors, before and after', `${before.descriptors}, ${whole(after.descriptors)}`),
    note('CPU when idle', percent(idleCpu)),
  ];
}
