import type { Picture } from '../inspect/survey.js';
import type { BacklogView, Queued } from './view.js';

/** Messages of one route that are held up on their way from one service to another. */
export interface Queue extends Queued {
  readonly from: string;
  /** Undefined if no one service is known to handle the route. */
  readonly to: string | undefined;
  readonly route: string;
  /** Whether they are durable, in which case `to` is a service that has really been there. */
  readonly isStored: boolean;
}

/** Whether no replica of a service handles anything. */
export function isDown(name: string | undefined, nodes: Picture['nodes']): boolean {
  return !nodes.some(({ service, routes }) => service === name && routes.length > 0);
}

/** A durable backlog counts as waiting once it is old, or at once if its listener is down. */
export function queuesOf({ nodes, waiting }: Picture, backlogs: readonly BacklogView[]): Queue[] {
  return [
    ...waiting.map(({ from, service, route, messages }) => ({
      from,
      to: service,
      route,
      waiting: messages,
      parked: 0,
      isStored: false,
    })),
    ...backlogs.map(({ producer, listener, route, backlog, parked, isOld }) => ({
      from: producer,
      to: listener,
      route,
      waiting: isOld || isDown(listener, nodes) ? backlog : 0,
      parked,
      isStored: true,
    })),
  ].filter((queue) => queue.waiting + queue.parked > 0);
}

export function sumOfQueues(queues: readonly Queued[]): Queued {
  const sum = (kind: keyof Queued): number =>
    queues.reduce((total, queue) => total + queue[kind], 0);
  return { waiting: sum('waiting'), parked: sum('parked') };
}
