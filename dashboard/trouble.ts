import type {
  BlockedView,
  DeadLetterView,
  RefusalView,
  RouteView,
  View,
} from '../lib/tools/dashboard/view.js';
import { find, html, show } from './dom.js';
import { age, amount, serviceName } from './format.js';

const MAX_FAILURES = 50;

export function showTrouble({ at, routes, blocked, deadLetters, access }: View): void {
  const failures = routes
    .toSorted(
      (a, b) => Number(b.isUnhandled) - Number(a.isUnhandled) || a.route.localeCompare(b.route),
    )
    .flatMap(failuresOf);
  show(
    find('#failures'),
    listOf(failures.slice(0, MAX_FAILURES), 'Nothing has failed.'),
    failures.length > MAX_FAILURES &&
      html('p', { class: 'empty' }, `And ${failures.length - MAX_FAILURES} more.`),
  );
  const hidden = blocked.total - blocked.items.length;
  show(
    find('#blocked'),
    listOf(blocked.items.map(channelOf), 'No channel is blocked.'),
    hidden > 0 && html('p', { class: 'empty' }, `And ${hidden} more.`),
  );
  const letters = deadLetters.items.map((letter) => letterOf(letter, at));
  show(find('#dead-letters'), listOf(letters, 'No dead letters.'));
  find<HTMLElement>('#access').hidden = !access;
  if (!access) return;
  const { total, items } = access.refusals;
  show(
    find('#refusals'),
    access.mode === 'audit' &&
      html(
        'p',
        { class: 'empty' },
        'The mode is "audit", so these are only counted, and not refused.',
      ),
    listOf(items.map(refusalOf), 'The access file allows all that has been tried.'),
    total > items.length && html('p', { class: 'empty' }, `And ${total - items.length} more.`),
  );
}

function listOf(items: Element[], otherwise: string): Element {
  if (items.length === 0) return html('p', { class: 'empty' }, otherwise);
  return html('ul', { class: 'entries' }, ...items);
}

function failuresOf({ route, service, failures, isUnhandled }: RouteView): Element[] {
  return failures.map(({ code, step, times, agoMs }) => {
    const cause = step
      ? `at the step ${step}`
      : isUnhandled && code === 'NO_ROUTE' && 'has no handler';
    const where = [service !== undefined && serviceName(service), cause].filter(Boolean).join(': ');
    return html(
      'li',
      { class: 'failing' },
      html('code', { title: route }, route),
      html('b', {}, `${code} ×${amount(times)}`),
      html('span', { title: where }, where),
      html('span', {}, `${age(agoMs)} ago`),
    );
  });
}

function channelOf({ route, from, to, unfinished, waiting }: BlockedView): Element {
  const ends = `${serviceName(from.service)} → ${serviceName(to.service)}`;
  return html(
    'li',
    { class: 'blocked' },
    html('code', { title: route }, route),
    html('b', {}, `${amount(waiting)} waiting`),
    html('span', { title: `${from.node} → ${to.node}` }, ends),
    html('span', {}, `${amount(unfinished)} unfinished`),
  );
}

function letterOf({ at, code, route, reason, service, times }: DeadLetterView, now: number) {
  return html(
    'li',
    { class: 'failing' },
    html('code', { title: route }, route),
    html('b', {}, times > 1 ? `${code} ×${times}` : code),
    html('span', { title: reason }, `${serviceName(service)}: ${reason}`),
    html('span', {}, `${age(now - at)} ago`),
  );
}

function refusalOf({ service, right, subject, reason, times, agoMs }: RefusalView): Element {
  const what = [serviceName(service), right, subject].filter(Boolean).join(' ');
  return html(
    'li',
    { class: 'failing' },
    html('code', { title: what }, what),
    html('b', {}, `FORBIDDEN ×${amount(times)}`),
    html('span', { title: reason }, reason),
    html('span', {}, `${age(agoMs)} ago`),
  );
}
