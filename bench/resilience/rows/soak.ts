import { atMost, ended, exactly, listed, MiB, mib, note, whole, type Figure } from '../figures.js';
import type { Usage } from '../../support/obey.js';
import type { Stage } from '../stage.js';

/** How far the last quarter of the run may be above the third, for it to count as level. */
const TOLERANCES = [
  ['heap', 2 * MiB, mib],
  ['native', 16 * MiB, mib],
  ['descriptors', 4, whole],
] as const;

const VISITS_PER_ROUND = 10;

/** The median of each quarter of the samples. */
function quarters(samples: number[]): number[] {
  return [0, 1, 2, 3].map((quarter) => {
    const edge = (index: number): number => (index * samples.length) / 4;
    const part = samples.slice(Math.floor(edge(quarter)), Math.ceil(edge(quarter + 1)));
    return part.toSorted((a, b) => a - b)[part.length >> 1]!;
  });
}

/**
 * A rendezvous, a service and a caller stay, under a mixed load. In each round a replica joins and
 * then ends, by SIGTERM and SIGKILL in turn, and some clients come and go.
 */
export async function soak(stage: Stage, durationMs: number): Promise<Figure[]> {
  const { rendezvous, service, caller } = await stage.pair();
  const visitors = await stage.caller();
  const stayers = Object.entries({ rendezvous, service, caller, visitors });
  const samples: Usage[][] = [];
  await caller.run('startMixedLoad', 24);
  for (const end = performance.now() + durationMs; performance.now() < end;) {
    const replica = await stage.service(caller);
    for (let visit = 0; visit < VISITS_PER_ROUND; visit++) await visitors.run('visit');
    await replica.stop(samples.length % 2 === 0 ? 'SIGTERM' : 'SIGKILL');
    await stage.sleep(250);
    samples.push(await Promise.all(stayers.map(([, child]) => child.usage({ collect: true }))));
  }
  const { sent, failures } = await caller.run('stopLoad');
  await stage.sleep(1_000);
  const [{ pendingCalls, outbox }, { inbox }] = [
    await caller.run('stats'),
    await service.run('stats'),
  ];
  const { PEER_LOST: _, flowTimeouts: __, ...unexpected } = failures;

  return [
    note('nodes that came and went', whole(samples.length * (1 + VISITS_PER_ROUND))),
    note(`failures in ${whole(sent)} calls`, listed(failures)),
    ended('those that no SIGKILL explains', unexpected, {}),
    exactly('left in queues', pendingCalls + outbox.bytes + inbox.messages + inbox.streams, 0),
    ...stayers.flatMap(([name], index) =>
      TOLERANCES.map(([measure, tolerance, unit]) => {
        const medians = quarters(samples.map((sample) => sample[index]![measure]));
        const growth = atMost(
          `${name}: ${measure}, by quarter`,
          medians[3]! - medians[2]!,
          tolerance,
          unit,
        );
        const measured = medians.map(unit).join(', ').replaceAll(' MiB,', ',');
        return { ...growth, measured, required: `last step ${growth.required}` };
      }),
    ),
  ];
}
