import type { BlockedView, DeadLetterView, View } from '../lib/dashboard/view.js';
import { find, html, show } from './dom.js';
import { age, amount, serviceName } from './format.js';

export function showTrouble({ at, blocked, deadLetters }: View): void {
  const hidden = blocked.total - blocked.items.length;
  show(
    find('#blocked'),
    listOf(blocked.items.map(channelOf), 'No channel is blocked.'),
    hidden > 0 && html('p', { class: 'empty' }, `And ${hidden} more.`),
  );
  const letters = deadLetters.items.map((letter) => letterOf(letter, at));
  show(find('#dead-letters'), listOf(letters, 'No dead letters.'));
}

function listOf(items: Element[], otherwise: string): Element {
  if (items.length === 0) return html('p', { class: 'empty' }, otherwise);
  return html('ul', { class: 'entries' }, ...items);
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
