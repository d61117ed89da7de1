import type { Measurement, StartUp } from './team.js';
import type { Entry, Target, Work } from './works.js';

/** The rounds of each entry that ran. */
export type Rounds = ReadonlyMap<Entry, readonly Measurement[]>;

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1]!;
}

export const whole = (value: number): string => Math.round(value).toLocaleString('en-US');
const short = (value: number): string =>
  value >= 100 ? whole(value) : value.toPrecision(value >= 10 ? 3 : 2);

/** A work's figures and ratios, in Markdown. */
export function report(
  { title, load, headlines = [], targets = [] }: Work,
  rounds: Rounds,
): string {
  const rows = Array.from(rounds, ([{ label }, measurements]) => {
    const of = (key: keyof Measurement): number => median(measurements.map((one) => one[key]));
    const rates = measurements.map(({ perSecond }) => perSecond);
    const lost = measurements.reduce((sum, one) => sum + one.lost, 0);
    const latency = load.call === 'emit' ? [whole(lost)] : [short(of('p50Ms')), short(of('p99Ms'))];
    const spread = `${whole(Math.min(...rates))} to ${whole(Math.max(...rates))}`;
    return [label, whole(of('perSecond')), spread, ...latency, short(of('cpuMicros'))];
  });
  const head = [
    '',
    'A second',
    'Range',
    ...(load.call === 'emit' ? ['Lost'] : ['p50 ms', 'p99 ms']),
    'CPU µs each',
  ];
  const ratios = [...headlines.flatMap((line) => line.targets), ...targets].flatMap(
    (target) => ratioLine(target, rounds) ?? [],
  );
  return [`### ${title}`, table(head, rows), ratios.join('\n')].join('\n\n');
}

/** How long each client took to connect, and then for its first call. */
export function startUpTable(startUps: ReadonlyMap<string, readonly StartUp[]>): string {
  const rows = Array.from(startUps, ([label, all]) => [
    label,
    short(median(all.map(({ connectMs }) => connectMs))),
    short(median(all.map(({ firstCallMs }) => firstCallMs))),
  ]);
  return table(['Start-up', 'Connect ms', 'First call ms'], rows);
}

/** A line for each work, with its ratios to Nest TCP, without and with encryption. */
export function summary(results: readonly { work: Work; rounds: Rounds }[]): string {
  const rows = results.flatMap(({ work, rounds }) =>
    (work.headlines ?? []).map(({ title, targets }) => [
      title,
      ...targets.map((target) => {
        const ratio = compare(target, rounds)?.ratio;
        return ratio === undefined ? '' : (target.by === 'cpu' ? 1 / ratio : ratio).toFixed(2);
      }),
    ]),
  );
  return table(['Work', 'Times Nest TCP', 'With `secret`, times Nest TCP with TLS'], rows);
}

function compare(
  { of, against, by }: Target,
  rounds: Rounds,
): { best: Entry; ratio: number } | undefined {
  const score = (entry: Entry): number =>
    median(
      rounds
        .get(entry)!
        .map(({ perSecond, cpuMicros }) => (by === 'cpu' ? 1 / cpuMicros : perSecond)),
    );
  const [best] = against
    // One that has fallen so far behind that it lost events has no rate to compare with.
    .filter((entry) => rounds.get(entry)?.every(({ lost }) => lost === 0))
    .toSorted((a, b) => score(b) - score(a));
  return best && rounds.has(of) ? { best, ratio: score(of) / score(best) } : undefined;
}

function ratioLine(target: Target, rounds: Rounds): string | undefined {
  const { of, times, by } = target;
  const { best, ratio = 0 } = compare(target, rounds) ?? {};
  if (!best) return undefined;
  const verdict = times === undefined ? '' : ratio >= times ? 'met' : 'MISSED';
  if (by === 'cpu')
    return `- ${of.label}: ${(1 / ratio).toFixed(2)} times the CPU of ${best.label} (target at most ${(1 / times!).toFixed(1)}: ${verdict})`;
  return `- ${of.label}: ${ratio.toFixed(2)} times ${best.label}${times === undefined ? '' : ` (target ${times}: ${verdict})`}`;
}

function table(head: string[], rows: string[][]): string {
  const widths = head.map((_, column) =>
    Math.max(3, ...[head, ...rows].map((row) => row[column]!.length)),
  );
  const line = (cells: string[]): string =>
    `| ${cells.map((cell, column) => (column ? cell.padStart(widths[column]!) : cell.padEnd(widths[0]!))).join(' | ')} |`;
  const rule = widths.map((width, column) => '-'.repeat(width - 1) + (column ? ':' : '-'));
  return [head, rule, ...rows].map(line).join('\n');
}
