import type { Queued, Rates } from '../lib/tools/dashboard/view.js';

const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export function amount(value: number): string {
  const rounded = value < 10 ? Math.round(value * 10) / 10 : Math.round(value);
  return compact.format(rounded).replace('K', 'k');
}

export function rate(perSecond: number): string {
  return `${amount(perSecond)}/s`;
}

export function duration(ms: number | undefined): string {
  if (ms === undefined) return '–';
  if (ms >= 1000) return `${amount(ms / 1000)} s`;
  return `${ms < 1 ? Number(ms.toFixed(2)) : amount(ms)} ms`;
}

export function failureShare({ perSecond, failuresPerSecond }: Rates): string {
  const percent = perSecond > 0 ? (100 * failuresPerSecond) / perSecond : 0;
  return percent > 0 && percent < 0.1 ? '<0.1%' : `${amount(percent)}%`;
}

/** A busy route nearly always has some failure, and that should not paint the graph red. */
export function isFailing({ perSecond, failuresPerSecond }: Rates): boolean {
  return failuresPerSecond > 0 && failuresPerSecond >= perSecond / 100;
}

/** Empty if nothing is held up. */
export function queueText({ waiting, parked }: Queued): string {
  return [waiting > 0 && `${amount(waiting)} waiting`, parked > 0 && `${amount(parked)} parked`]
    .filter(Boolean)
    .join(' · ');
}

export function age(ms: number): string {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  if (seconds < 60) return `${seconds} s`;
  return seconds < 3600 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

export function serviceName(name: string | undefined): string {
  return name === undefined ? '–' : name || '(clients)';
}
