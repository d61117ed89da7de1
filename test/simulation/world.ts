import { MemoryNetwork, type DeadLetter, type HandlerOptions, type KinoError } from 'nestjs-kino';
import { range } from 'rxjs';
import { follow } from '../../lib/actors/follow.js';
import { Gate } from '../../lib/actors/gate.js';
import type { Job } from '../../lib/actors/job.js';
import { sendOneWay } from '../../lib/hub/sending.js';
import { routeOfClass } from '../../lib/message/message-class.js';
import { KinoNode } from '../../lib/node/kino-node.js';
import { settingsOf } from '../../lib/node/options.js';
import { RendezvousServer } from '../../lib/rendezvous/rendezvous-server.js';
import { Dice } from './dice.js';
import { Machine } from './machine.js';
import { Answer, messageOf, Planner, resultOf, STEPS, type Plan } from './plans.js';
import { VirtualTime } from './virtual-time.js';

export interface Service {
  name: string;
  handlers: Map<number, HandlerOptions>;
}

export interface Member {
  node: KinoNode;
  machine: Machine;
  service: Service;
  state: 'up' | 'closed' | 'crashed';
}

/** One start of a handler. */
export interface Run {
  plan: Plan;
  member: Member;
  job: Job;
  options: HandlerOptions;
  /** The runs of the same handler that had not settled when it started. */
  beside: Run[];
  hasReturned: boolean;
}

export interface Request {
  plan: Plan;
  member: Member;
  /** Whether its caller set a short deadline. */
  isHasty: boolean;
  values: unknown[];
  outcomes: ({ value: unknown } | { error: KinoError })[];
}

const RENDEZVOUS = '127.0.0.1:7400';

/** Real nodes and a real rendezvous in virtual time, and a record of all that happens to them. */
export class World {
  readonly time = new VirtualTime();
  readonly dice: Dice;
  readonly network: MemoryNetwork;
  readonly planner: Planner;
  readonly services: Service[];
  readonly members: Member[] = [];
  readonly runs: Run[] = [];
  readonly requests: Request[] = [];
  readonly oneWays: { plan: Plan; member: Member }[] = [];
  readonly deadLetters: DeadLetter[] = [];
  /** Whether anything but its handlers will go wrong, and whether its inboxes are tiny. */
  readonly isStormy: boolean;
  readonly isCramped: boolean;
  rendezvous!: { server: RendezvousServer; machine: Machine };

  constructor(seed: number) {
    const dice = (this.dice = new Dice(seed));
    const maxLatencyMs = dice.pick([0.2, 3, 25]);
    this.network = new MemoryNetwork({
      clock: this.time,
      latencyMs: () => dice.random() * maxLatencyMs,
    });
    this.planner = new Planner(dice);
    this.isStormy = dice.chance(0.7);
    this.isCramped = dice.chance(0.2);
    this.services = dice.times(1, 3, (index) => ({ name: `s${index}`, handlers: new Map() }));
    for (const route of STEPS.keys()) {
      for (const { handlers } of dice.times(1, 2, () => dice.pick(this.services))) {
        handlers.set(route, {
          threshold: {
            messages: dice.pick([1, 2, 2, 5, 1024]),
            bytes: dice.pick([30_000, 1e6]),
            resume: dice.chance(0.2) ? 'drained' : 'finished',
          },
          concurrency: dice.pick([undefined, undefined, 1, 3]),
          idempotent: dice.chance(0.3),
          everyReplica: dice.chance(0.2),
          overflow: dice.chance(0.15) ? 'drop' : 'wait',
        });
      }
    }
  }

  get living() {
    return this.members.filter(({ state }) => state === 'up');
  }

  async startRendezvous() {
    const machine = new Machine(this.time, this.network, this.dice);
    const options = { listen: RENDEZVOUS, network: machine.network, peerTimeoutMs: 1_000 };
    this.rendezvous = { server: new RendezvousServer(options, machine.runtime), machine };
    await this.rendezvous.server.start();
  }

  async startNode(service: Service) {
    const machine = new Machine(this.time, this.network, this.dice);
    const settings = settingsOf({
      rendezvous: RENDEZVOUS,
      service: service.name,
      network: machine.network,
      peerTimeoutMs: 1_000,
      routeTimeoutMs: 1_500,
      timeoutMs: this.isStormy ? 6_000 : 100_000,
      gracePeriodMs: this.dice.pick([50, 3_000]),
      maxInboxBytes: this.isCramped ? 2_000 : undefined,
      maxOutboxBytes: this.isCramped && this.isStormy ? 100_000 : undefined,
    });
    const node = new KinoNode(settings, machine.runtime);
    const member: Member = { node, machine, service, state: 'up' };
    this.members.push(member);
    node.listeners.add('deadLetter', (letter) => this.deadLetters.push(letter));
    for (const [route, options] of service.handlers) this.#addHandler(member, route, options);
    await node.announce();
  }

  request(member: Member, plan: Plan, isHasty: boolean) {
    const { dice } = this;
    const request: Request = { plan, member, isHasty, values: [], outcomes: [] };
    this.requests.push(request);
    const draft = this.#draftOf(plan, isHasty ? { timeoutMs: dice.between(1, 200) } : {});
    member.node.calls.start(draft, plan.streams ? 'stream' : [Answer], {
      value: (value, reply, call) => {
        if (plan.streams && value !== undefined) request.values.push(value);
        // Sending from inside a reply meets channels whose credit has only just come back.
        if (reply.isLast) this.sendOneWay(member, this.planner.step({ route: plan.route }));
        if (reply.isLast) request.outcomes.push({ value });
        else member.machine.runtime.clock.after(dice.between(0, 30), () => call.took(reply));
      },
      failed: (error) => request.outcomes.push({ error }),
    });
  }

  sendOneWay(member: Member, plan: Plan) {
    this.oneWays.push({ plan, member });
    void sendOneWay(member.node.post, this.#draftOf(plan, {}), plan.distribution);
  }

  #draftOf(plan: Plan, options: object) {
    return { route: routeOfClass(STEPS[plan.route]), value: messageOf(plan), options };
  }

  #addHandler(member: Member, route: number, options: HandlerOptions) {
    const { node, machine } = member;
    const { clock } = machine.runtime;
    const running = new Map<Job, Run>();
    node.addHandler({
      route: routeOfClass(STEPS[route]),
      kind: 'typed',
      options,
      gate: options.concurrency ? new Gate(options.concurrency, node.inbox.scheduler) : undefined,
      explain: String,
      settled: (job) => running.delete(job),
      run: (job) => {
        const plan = job.decode() as Plan;
        const run = {
          plan,
          member,
          job,
          options,
          beside: [...running.values()],
          hasReturned: false,
        };
        this.runs.push(run);
        running.set(job, run);
        if (plan.holdsMs) clock.after(plan.takesMs + plan.holdsMs, job.delivery.hold());
        const finish = () => {
          if (plan.fails) return job.fail('as planned');
          run.hasReturned = true;
          follow(job, plan.streams ? streamOf(plan) : resultOf(plan));
        };
        if (plan.takesMs) clock.after(plan.takesMs, finish);
        else finish();
      },
    });
  }
}

function streamOf({ id, streams }: Plan) {
  if (id % 2 === 0) return range(0, streams);
  return (async function* () {
    for (let value = 0; value < streams; value++) yield value;
  })();
}
