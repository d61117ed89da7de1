import type { Rates, RendezvousView, View } from '../lib/dashboard/view.js';
import { classes, find, html, show } from './dom.js';
import { age, amount, counted, failureShare, isFailing, rate } from './format.js';

/** A dead letter older than this is no longer an alarm. */
const FRESH_MS = 60_000;

export function showTotals({ at, services, blocked, deadLetters }: View): void {
  const sum = (key: keyof Rates) => services.reduce((total, service) => total + service[key], 0);
  const rates = { perSecond: sum('perSecond'), failuresPerSecond: sum('failuresPerSecond') };
  const nodes = services.flatMap(({ replicas }) => replicas);
  const silent = nodes.filter(({ state }) => state === 'silent').length;
  const gone = services.filter(({ isGone }) => isGone).length;
  const present = services.filter(({ name, replicas }) => name && replicas.length > 0).length;
  const lastMs = at - (deadLetters.items[0]?.at ?? -Infinity);
  const senders = new Set(blocked.items.map(({ from }) => from.node)).size;
  show(
    find('#totals'),
    tile('Services', `${present}`, gone > 0 && `and ${gone} gone`, gone > 0 && 'failing'),
    tile(
      'Nodes',
      `${nodes.length}`,
      silent > 0 && `with ${silent} silent`,
      silent > 0 && 'failing',
    ),
    tile('Messages', amount(rates.perSecond), 'a second', false),
    tile(
      'Errors',
      failureShare(rates),
      rate(rates.failuresPerSecond),
      isFailing(rates) && 'failing',
    ),
    tile(
      'Blocked channels',
      `${blocked.total}`,
      senders > 0 && `from ${counted(senders, 'node')}`,
      senders > 0 && 'blocked',
    ),
    tile(
      'Recent dead letters',
      `${deadLetters.total}`,
      deadLetters.total > 0 && `last ${age(lastMs)} ago`,
      lastMs < FRESH_MS && 'failing',
    ),
  );
}

function tile(title: string, value: string, note: string | false, tone: string | false): Element {
  const figure = html('dd', {}, html('b', {}, value), note && html('span', {}, note));
  return html('div', { class: classes(tone) }, html('dt', {}, title), figure);
}

/** Undefined when the dashboard's own server cannot say. */
export function showRendezvous(rendezvous: RendezvousView | undefined): void {
  const pill = (tone: string, text: string, address?: string) =>
    show(
      find('#rendezvous'),
      html('p', { class: `pill ${tone}` }, text, address && html('code', {}, address)),
    );
  if (rendezvous?.state === 'connected') pill('healthy', 'Rendezvous leader', rendezvous.leader);
  else if (rendezvous?.state === 'lost') pill('failing', 'No rendezvous leader');
  else pill('idle', rendezvous ? 'Looking for the rendezvous' : 'Not connected');
}

export interface Notice {
  readonly tone: 'blocked' | 'failing';
  readonly title: string;
  readonly detail: string;
}

export function showNotice(notice: Notice | undefined): void {
  show(
    find('#notice'),
    notice && html('p', { class: notice.tone }, html('b', {}, notice.title), ` ${notice.detail}`),
  );
}

export function noticeOf({ rendezvous, problem }: View): Notice | undefined {
  if (problem) return { tone: 'failing', title: 'The latest survey failed.', detail: problem };
  if (rendezvous.state !== 'lost') return undefined;
  return {
    tone: 'blocked',
    title: `Cannot reach the rendezvous at ${rendezvous.address}: ${rendezvous.reason}.`,
    detail: 'Known nodes keep working and are still measured. New ones cannot join.',
  };
}
