import type { GoneReplicaView, LinksView, ReplicaView, View } from '../lib/tools/dashboard/view.js';
import { find, html, show } from './dom.js';
import { age, amount, serviceName } from './format.js';
import type { Selection } from './routes.js';

const TONES = {
  up: 'healthy',
  draining: 'blocked',
  silent: 'failing',
  bridged: 'idle',
  'cut off': 'failing',
};

/** The series that the plots show. */
export function seriesOf({ services }: View, { service, route }: Selection): string {
  return route ?? services.find(({ name }) => name === service)?.series ?? 'all';
}

/** Says what the plots are of, and lists the replicas of the selected service. */
export function showScope({ services, routes }: View, selection: Selection): void {
  const route = routes.find(({ series }) => series === selection.route);
  const service = services.find(({ name }) => name === selection.service);
  const note = route
    ? route.service !== undefined && `on ${serviceName(route.service)}`
    : 'latency is that of the slowest route';
  show(
    find('#scope'),
    html('h2', {}, route?.route ?? (service ? serviceName(service.name) : 'All routes')),
    html('span', {}, note),
    (route ?? service) && html('button', { id: 'show-all' }, 'Show all'),
  );
  show(
    find('#replicas'),
    ...(service?.replicas ?? []).map(replicaOf),
    ...(service?.goneReplicas ?? []).map(goneReplicaOf),
  );
}

function goneReplicaOf({ id, address, isLost, agoMs }: GoneReplicaView): Element {
  const text = `${address} · ${isLost ? 'lost' : 'left'} ${age(agoMs)} ago`;
  return html('p', { class: `pill ${isLost ? 'failing' : 'idle'}` }, html('code', {}, id), text);
}

function replicaOf({ id, address, state, problem, unfinished, links = [] }: ReplicaView): Element {
  const facts = [
    address,
    state !== 'up' && state,
    unfinished !== undefined && `${amount(unfinished)} unfinished`,
    ...links.map(detailOf),
    problem,
  ];
  const text = facts.filter(Boolean).join(' · ');
  return html('p', { class: `pill ${TONES[state]}` }, html('code', {}, id), text);
}

function wayOf({ path }: LinksView): string {
  return path === 'direct' ? 'on the fast path' : 'on ZeroMQ';
}

function detailOf(group: LinksView): string {
  return `${group.peers.join(', ')} ${wayOf(group)}${group.problem ? `: ${group.problem}` : ''}`;
}
