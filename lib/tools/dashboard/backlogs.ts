import type { DurableBacklog } from '../../core/monitoring/events.js';
import { WINDOW_MS } from '../inspect/activity.js';
import type { SurveyedNode } from '../inspect/survey.js';
import type { BacklogView } from './view.js';

/** A message that has waited this long is old. A producer logs a growing backlog from the same age. */
const OLD_MS = 30_000;
const UNDISPATCHED_MS = 5_000;

interface ProducerFigures {
  readonly rows: readonly DurableBacklog[];
  readonly reportedAt: number;
  /** When one of its replicas was last in the network, whether or not it answered. */
  listedAt: number;
}

/** The latest backlogs of each durable producer. Those of one that has gone stay for a minute. */
export class Backlogs {
  readonly #producers = new Map<string, ProducerFigures>();
  #now = 0;

  update(now: number, nodes: readonly SurveyedNode[]): void {
    this.#now = now;
    for (const [producer, rows] of rowsByService(nodes)) {
      if (rows.length === 0) this.#producers.delete(producer);
      else this.#producers.set(producer, { rows, reportedAt: now, listedAt: now });
    }
    const listed = new Set(nodes.map(({ service = '' }) => service));
    for (const [producer, figures] of this.#producers) {
      if (listed.has(producer)) figures.listedAt = now;
      else if (now - figures.listedAt > WINDOW_MS.failures) this.#producers.delete(producer);
    }
  }

  rows(): BacklogView[] {
    const views = [...this.#producers].flatMap(([producer, { rows, reportedAt }]) =>
      rows.filter(isWorthARow).map(({ service, route, backlog, oldestMs, parked }) => ({
        producer,
        listener: service ?? undefined,
        route,
        backlog,
        oldestMs,
        parked,
        isOld: oldestMs >= OLD_MS,
        staleMs: reportedAt < this.#now ? this.#now - reportedAt : undefined,
      })),
    );
    return views.toSorted(byUrgency);
  }
}

/**
 * The rows of each service that has answered. Its replicas all measure the same tables, so one speaks
 * for them. A replica that has just started has no rows yet, so the first that has some is taken.
 */
function rowsByService(nodes: readonly SurveyedNode[]): Map<string, DurableBacklog[]> {
  const found = new Map<string, DurableBacklog[]>();
  for (const { service = '', report } of nodes) {
    if (!report || found.get(service)?.length) continue;
    const rows: unknown = report.stats.durable;
    found.set(service, Array.isArray(rows) ? rows.filter(isBacklog) : []);
  }
  return found;
}

/** Every message is without a listener for a moment. A row for those would come and go. */
function isWorthARow({ service, parked, oldestMs }: DurableBacklog): boolean {
  return Boolean(service) || parked > 0 || oldestMs >= UNDISPATCHED_MS;
}

/** A report comes from another process, which may run another version, so its shape is checked. */
function isBacklog(row: unknown): row is DurableBacklog {
  if (typeof row !== 'object' || row === null) return false;
  const { service, route, backlog, oldestMs, parked } = row as Record<string, unknown>;
  return (
    typeof route === 'string' &&
    typeof (service ?? '') === 'string' &&
    [backlog, oldestMs, parked].every(isAmount)
  );
}

function isAmount(value: unknown): boolean {
  return typeof value === 'number' && Number.isFinite(value) && value >= 0;
}

/** Rows of equal urgency go by name, so that they keep their places while their figures change. */
function byUrgency(a: BacklogView, b: BacklogView): number {
  return (
    Number(b.parked > 0) - Number(a.parked > 0) ||
    Number(b.isOld) - Number(a.isOld) ||
    a.producer.localeCompare(b.producer) ||
    a.route.localeCompare(b.route) ||
    (a.listener ?? '').localeCompare(b.listener ?? '')
  );
}
