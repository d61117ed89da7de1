import { patternOf } from '../message/route.js';
import type { Basics } from '../monitoring/basics.js';
import type { RefusalEvent, Right } from '../monitoring/events.js';
import type { RefusalTally } from '../monitoring/reports.js';
import { MAX_KEPT_LENGTH, type Policy } from './policy.js';

/** How many kinds of refusal a node keeps. Further ones are only counted. */
export const MAX_TALLIES = 2_000;

/** A right that a service lacks. `subject` is a route, or for `relay` a service. */
export interface Need {
  readonly service: string;
  readonly right: Right;
  readonly subject: string;
}

/** What the access file calls the subject of a need: a route goes without its version and partition. */
export function entryOf({ right, subject }: Omit<Need, 'service'>): string {
  return right === 'relay' ? subject : patternOf(subject);
}

/** The refusal in words, with the line that would allow it. */
export function explain(need: Need): string {
  const { service, right } = need;
  const entry = JSON.stringify(entryOf(need).slice(0, 200));
  const deed =
    right === 'inspect' ? 'use the tools' : `${right === 'relay' ? 'speak for' : right} ${entry}`;
  if (service === '') return `A node without a service may not ${deed}. Give it a credential.`;
  const line = right === 'inspect' ? '"inspect": true' : `"${right}": [${entry}]`;
  return `"${service}" may not ${deed}. To allow that, add this to "${service}" in the access file: ${line}`;
}

/** Counts, reports and logs what one node has refused, or would have. */
export class RefusalLog {
  readonly #tallies = new Map<string, { tally: RefusalTally; need: Need | undefined }>();

  constructor(private readonly parts: Pick<Basics, 'clock' | 'log' | 'monitor'>) {}

  get tallies(): RefusalTally[] {
    return Array.from(this.#tallies.values(), ({ tally }) => tally);
  }

  /** Returns the reason. */
  lacks(need: Need, isEnforced: boolean): string {
    const { service, right, subject } = need;
    const describe = (): RefusalEvent => {
      return { service, right, subject: entryOf(need), reason: explain(need), isEnforced };
    };
    return this.#count(`${right} ${service}\n${subject}`, describe, need);
  }

  /** For what no right would allow. */
  distrusts(service: string, reason: string, isEnforced: boolean): void {
    this.#count(reason, () => ({ service, right: undefined, subject: '', reason, isEnforced }));
  }

  /** Forgets what this policy allows. With `all`, as when its mode is new, forgets everything. */
  review(policy: Policy, all: boolean): void {
    for (const [name, { need }] of this.#tallies) {
      if (all || !need || policy.allows(need.service, need.right, need.subject))
        this.#tallies.delete(name);
    }
  }

  #count(name: string, describe: () => RefusalEvent, need?: Need): string {
    const { clock, log, monitor } = this.parts;
    const tally = this.#tallies.get(name)?.tally ?? { ...describe(), times: 0, at: 0 };
    if (tally.times++ === 0 && this.#tallies.size < MAX_TALLIES && name.length <= MAX_KEPT_LENGTH)
      this.#tallies.set(name, { tally, need });
    tally.at = clock.now();
    monitor.counters.refusals++;
    const { service, right, subject, reason, isEnforced } = tally;
    if (isEnforced) log.warnSparingly(`refused ${name}`, `Refused: ${reason}`);
    else if (tally.times === 1) log.warnSparingly('audit', `Would refuse: ${reason}`);
    if (monitor.hasListeners('refused'))
      monitor.emit('refused', { service, right, subject, reason, isEnforced });
    return reason;
  }
}
