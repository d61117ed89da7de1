import uPlot from 'uplot';
import type { Timeline } from '../lib/tools/dashboard/view.js';
import { find, html, show } from './dom.js';
import { duration, rate } from './format.js';

type Measure = Exclude<keyof Timeline, 'at' | 'series'>;

interface Spec {
  readonly title: string;
  readonly format: (value: number) => string;
  readonly lines: readonly { measure: Measure; tone: string; label?: string }[];
}

const HEIGHT = 132;
const MIN_SPAN_S = 30;
/** What a time of day takes up on an axis, at most. */
const CLOCK_WIDTH = 56;
/** Steps that the formats show without rounding. */
const STEPS = [0.01, 0.1, 1, 10, 100, 1e3, 1e4, 1e5, 1e6].flatMap((unit) => [
  unit,
  2 * unit,
  5 * unit,
]);

const SPECS: Spec[] = [
  { title: 'Rate', format: rate, lines: [{ measure: 'perSecond', tone: 'flowing' }] },
  { title: 'Errors', format: rate, lines: [{ measure: 'failuresPerSecond', tone: 'failing' }] },
  {
    title: 'Caller waits',
    format: duration,
    lines: [
      { measure: 'callerP50Ms', tone: 'median', label: 'p50' },
      { measure: 'callerP99Ms', tone: 'tail', label: 'p99' },
    ],
  },
  {
    title: 'In handler',
    format: duration,
    lines: [
      { measure: 'p50Ms', tone: 'median', label: 'p50' },
      { measure: 'p99Ms', tone: 'tail', label: 'p99' },
    ],
  },
];

/** Returns the function that draws a timeline. Without one, the plots are empty. */
export function createPlots(): (timeline: Timeline | undefined) => void {
  const plots = SPECS.map(createPlot);
  return (timeline) => plots.forEach((plot) => plot(timeline));
}

function createPlot({ title, format, lines }: Spec): (timeline: Timeline | undefined) => void {
  const readout = html('span', { class: 'readout' });
  const figure = html('figure', {}, html('figcaption', {}, title, readout));
  find('#plots').append(figure);

  const read = ({ cursor, data }: uPlot): void => {
    const values = lines.map(({ tone, label }, index) => {
      const value = data[index + 1]?.[cursor.idx ?? data[0].length - 1];
      const text = typeof value === 'number' ? format(value) : '–';
      return html('span', { class: tone }, label && `${label} `, html('b', {}, text));
    });
    show(readout, ...values);
  };
  const axis = {
    stroke: colour('muted'),
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    ticks: { show: false },
  };
  const options: uPlot.Options = {
    width: 0,
    height: HEIGHT,
    padding: [10, CLOCK_WIDTH / 2, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, sync: { key: 'time' }, points: { show: false } },
    scales: {
      x: { range: spanOf },
      y: { range: (_, __, highest) => [0, highest ? highest * 1.15 : 1] },
    },
    axes: [
      {
        ...axis,
        size: 24,
        splits: timesOn,
        grid: { show: false },
        values: (_, at) => at.map(clock),
      },
      {
        ...axis,
        size: 58,
        space: 20,
        incrs: STEPS,
        grid: { stroke: colour('line'), width: 1 },
        values: (_, values) => values.map(format),
      },
    ],
    series: [
      {},
      ...lines.map(({ tone }) => ({
        stroke: colour(tone),
        fill: () => `${colour(tone)()}1c`,
        width: 1.75,
        // A value between two gaps has no line to show it.
        points: { show: false, size: 4, fill: colour(tone), filter: isolated },
      })),
    ],
    hooks: { setCursor: [read], setData: [read] },
  };
  const plot = new uPlot(options, [[], ...lines.map(() => [])], figure as HTMLElement);
  new ResizeObserver(() => plot.setSize({ width: figure.clientWidth, height: HEIGHT })).observe(
    figure,
  );
  return (timeline) =>
    plot.setData([
      (timeline?.at ?? []).map((at) => at / 1000),
      ...lines.map(({ measure }) => [...(timeline?.[measure] ?? [])]),
    ]);
}

/** Read at each redraw, so that plots follow a change between light and dark. */
function colour(name: string): () => string {
  return () => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
}

/** From the data: uPlot's own range around a single sample is days wide. */
function spanOf({ data: [at] }: uPlot): [number, number] {
  const last = at[at.length - 1] ?? Date.now() / 1000;
  return [Math.min(at[0] ?? last, last - MIN_SPAN_S), last];
}

/** Both ends, and what fits between them. Round times may all fall outside a narrow plot. */
function timesOn(plot: uPlot, _axis: number, first: number, last: number): number[] {
  const gaps = Math.max(1, Math.floor(plot.bbox.width / uPlot.pxRatio / (1.6 * CLOCK_WIDTH)));
  return Array.from({ length: gaps + 1 }, (_, index) => first + ((last - first) * index) / gaps);
}

function clock(seconds: number): string {
  return new Date(seconds * 1000).toLocaleTimeString('en-GB');
}

function isolated({ data }: uPlot, series: number): number[] {
  const has = (index: number) => typeof data[series]?.[index] === 'number';
  return Array.from(data[0], (_, index) => index).filter(
    (index) => has(index) && !has(index - 1) && !has(index + 1),
  );
}
