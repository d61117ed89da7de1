import type { Timer } from '../../core/runtime/clock.js';
import { describeError } from '../../core/runtime/log.js';
import type { NodeApi } from '../../node/node-api.js';
import { WINDOW_MS } from '../inspect/activity.js';
import { Survey, type Picture } from '../inspect/survey.js';
import { Alarms } from './alarms.js';
import { Backlogs } from './backlogs.js';
import { History, seriesId } from './history.js';
import { queuesOf, sumOfQueues, type Queue } from './queues.js';
import { routesOf, trafficOf } from './rates.js';
import { Roster } from './roster.js';
import { blockedOf, deadLettersOf, excerptOf } from './trouble.js';
import type { Rates, RendezvousView, View } from './view.js';

type Summary = Omit<View, 'at' | 'rendezvous' | 'history'>;

const INTERVAL_MS = 1_000;

const NOTHING: Picture = {
  nodes: [],
  gone: [],
  calls: { perSecond: 0, failuresPerSecond: 0 },
  messages: { perSecond: 0, failuresPerSecond: 0, failedLately: 0 },
  services: [],
  routes: [],
  waiting: [],
  unhandled: [],
  traffic: [],
  blocked: [],
  deadLetters: [],
  refusals: [],
};

/** Surveys the network every second, however many pages are open. */
export class Watch {
  readonly #survey: Survey;
  readonly #history = new History();
  readonly #roster = new Roster();
  readonly #alarms = new Alarms();
  readonly #backlogs = new Backlogs();
  #summary: Summary;
  #rendezvous: RendezvousView = { state: 'connecting' };
  #problem: string | undefined;
  #gap: { readonly at: number; readonly ms: number } | undefined;
  #next: Timer | undefined;
  #isStopped = false;

  /** `tool` must not have started, or the news of its rendezvous is missed. */
  constructor(private readonly tool: NodeApi) {
    this.#survey = new Survey(tool);
    this.#summary = this.#summarise(NOTHING, [], []);
    tool.listeners.add('rendezvousConnected', ({ address }) => {
      this.#rendezvous = { state: 'connected', leader: address };
    });
    tool.listeners.add('rendezvousLost', ({ address, reason }) => {
      this.#rendezvous = { state: 'lost', address, reason };
    });
  }

  start(): void {
    void this.#look();
  }

  stop(): void {
    this.#isStopped = true;
    this.#next?.cancel();
  }

  view(series: string): View {
    return {
      at: Date.now(),
      rendezvous: this.#rendezvous,
      problem: this.#problem,
      uncountedMs: this.#gap?.ms,
      ...this.#summary,
      history: this.#history.timeline(series),
    };
  }

  async #look(): Promise<void> {
    const { clock } = this.tool.runtime;
    const dueAt = clock.now() + INTERVAL_MS;
    try {
      this.#take(await this.#survey.take());
      this.#problem = undefined;
    } catch (error) {
      this.#problem = describeError(error);
    }
    if (this.#isStopped) return;
    this.#next = clock.after(Math.max(0, dueAt - clock.now()), () => void this.#look());
  }

  #take(picture: Picture): void {
    const totals = new Map<string, Rates>(
      picture.services.map((rates) => [seriesId(rates.service), rates]),
    );
    const now = this.tool.runtime.clock.now();
    if (picture.uncountedMs) {
      this.#gap = { at: now, ms: picture.uncountedMs };
      this.#history.recordGap(Date.now());
    } else {
      if (this.#gap && now - this.#gap.at > WINDOW_MS.failures) this.#gap = undefined;
      this.#history.record(Date.now(), picture.routes, totals.set(seriesId(), picture.messages));
    }
    this.#alarms.advanceTo(now);
    this.#backlogs.update(now, picture.nodes);
    const queues = queuesOf(picture, this.#backlogs.rows());
    this.#roster.update(now, picture, queues);
    this.#summary = this.#summarise(picture, queues, this.#summary.traffic);
  }

  #summarise(picture: Picture, queues: readonly Queue[], earlier: View['traffic']): Summary {
    const { policy } = this.tool.router.access;
    const blocked = blockedOf(picture);
    const traffic = trafficOf(
      picture,
      queues,
      blocked.map(({ from, to }) => ({ from: from.service, to: to.service })),
      earlier,
      this.#alarms,
    ).filter(({ from, to }) => this.#roster.has(from) && this.#roster.has(to));
    return {
      messages: picture.messages,
      ...sumOfQueues(queues),
      calls: picture.calls,
      services: this.#roster.services(picture, queues, this.#alarms),
      traffic,
      routes: routesOf(picture, queues, this.#history),
      blocked: excerptOf(blocked),
      deadLetters: deadLettersOf(picture),
      access: policy && { mode: policy.mode, refusals: excerptOf(picture.refusals) },
      backlogs: excerptOf(this.#backlogs.rows()),
    };
  }
}
