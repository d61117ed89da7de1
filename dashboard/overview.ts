import type { Rates, RendezvousView, View } from '../lib/tools/dashboard/view.js';
import { classes, find, html, show } from './dom.js';
import { age, amount, counted, failureShare, isFailing } from './format.js';

/** A dead letter older than this is no longer an alarm. */
const FRESH_MS = 60_000;

export function showTotals(view: View): void {
  const { at, messages, services, blocked, deadLetters, waiting, parked } = view;
  const nodes = services.flatMap(({ replicas }) => replicas);
  const silent = nodes.filter(({ state }) => state === 'silent').length;
  const lost = services
    .flatMap(({ goneReplicas }) => goneReplicas)
    .filter(({ isLost }) => isLost).length;
  const mishaps = [silent > 0 && `with ${silent} silent`, lost > 0 && `and ${lost} lost`].filter(
    Boolean,
  );
  const gone = services.filter(({ isGone }) => isGone).length;
  const present = services.filter(({ name, replicas }) => name && replicas.length > 0).length;
  const lastMs = at - (deadLetters.items[0]?.at ?? -Infinity);
  const senders = new Set(blocked.items.map(({ from }) => from.node)).size;
  show(
    find('#totals'),
    tile('Services', `${present}`, gone > 0 && `and ${gone} gone`, gone > 0 && 'failing'),
    tile('Nodes', `${nodes.length}`, mishaps.join(' '), mishaps.length > 0 && 'failing'),
    tile('Messages', amount(messages.perSecond), 'a second', false),
    errorsTile(view),
    tile(
      'Waiting',
      amount(waiting + parked),
      parked > 0 && `${amount(parked)} parked`,
      waiting + parked > 0 && 'failing',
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

/** One failed call may stand for several messages that went well, so this shows the worse share. */
function errorsTile({ calls, messages }: View): Element {
  const shareOf = ({ perSecond, failuresPerSecond }: Rates) => failuresPerSecond / (perSecond || 1);
  const isOfCalls = shareOf(calls) >= shareOf(messages);
  const worse = isOfCalls ? calls : messages;
  const earlier = messages.failedLately;
  if (worse.failuresPerSecond === 0 && earlier > 0) {
    return tile('Errors', amount(earlier), 'in a minute', 'failing');
  }
  const note = worse.failuresPerSecond > 0 && (isOfCalls ? 'of calls' : 'of messages');
  return tile('Errors', failureShare(worse), note, isFailing(worse) && 'failing');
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

export function noticeOf({ rendezvous, problem, uncountedMs, services }: View): Notice | undefined {
  if (problem) return { tone: 'failing', title: 'The latest survey failed.', detail: problem };
  if (rendezvous.state !== 'lost') return uncountedMs ? gapNotice(uncountedMs) : undefined;
  const isAnyLeft = services.some(({ replicas }) => replicas.length > 0);
  return {
    tone: isAnyLeft ? 'blocked' : 'failing',
    title: `Cannot reach the rendezvous at ${rendezvous.address}: ${rendezvous.reason}.`,
    detail: isAnyLeft
      ? 'The nodes that still run are measured as before. New ones cannot join.'
      : 'No node is known to run, and new ones cannot join.',
  };
}

function gapNotice(ms: number): Notice {
  return {
    tone: 'blocked',
    title: `Nothing was counted for ${age(ms)}.`,
    detail: 'The dashboard was paused or cut off, so it does not show the failures of that time.',
  };
}
