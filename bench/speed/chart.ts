import { median, whole, type Rounds } from './report.js';
import type { Work } from './works.js';

const PANEL = { width: 440, label: 130, bar: 230, row: 19, head: 40 };

/** Bars of each work's rates, two works to a row, on a white ground that reads on any page. */
export function chart(results: readonly { work: Work; rounds: Rounds }[]): string {
  const parts: string[] = [];
  let top = 0;
  for (let index = 0; index < results.length; index += 2) {
    const pair = results.slice(index, index + 2);
    parts.push(
      ...pair.map(({ work, rounds }, column) => panel(work, rounds, column * PANEL.width, top)),
    );
    top += PANEL.head + PANEL.row * Math.max(...pair.map(({ rounds }) => rounds.size)) + 8;
  }
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${2 * PANEL.width} ${top + 8}" font-family="sans-serif" font-size="12" fill="#24292f">
<title>Messages a second; longer is better</title>
<rect width="100%" height="100%" rx="6" fill="#fff"/>
${parts.join('\n')}
</svg>
`;
}

function panel({ title }: Work, rounds: Rounds, left: number, top: number): string {
  const bars = Array.from(rounds, ([entry, all]) => ({
    entry,
    rate: median(all.map(({ perSecond }) => perSecond)),
  }));
  const scale = PANEL.bar / Math.max(...bars.map(({ rate }) => rate));
  const rows = bars
    .toSorted((a, b) => b.rate - a.rate)
    .map(({ entry, rate }, row) => {
      const y = PANEL.head + row * PANEL.row;
      const width = Math.round(rate * scale);
      return (
        `<text x="${PANEL.label - 6}" y="${y + 11}" text-anchor="end">${entry.label}</text>` +
        `<rect x="${PANEL.label}" y="${y}" width="${width}" height="14" fill="${entry.isKino ? '#d9264f' : '#a5adb7'}"/>` +
        `<text x="${PANEL.label + width + 5}" y="${y + 11}">${whole(rate)}/s</text>`
      );
    });
  return `<g transform="translate(${left} ${top})"><text x="12" y="27" font-size="13" font-weight="bold">${title}</text>\n${rows.join('\n')}</g>`;
}
