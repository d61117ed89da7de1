import { type DeadLetter, type HandlerOptions, type KinoError } from 'nestjs-kino';
import { MemoryNetwork } from 'nestjs-kino/testing';
import { range } from 'rxjs';
import { Gate } from '../../lib/core/actors/gate.js';
import type { Handler } from '../../lib/core/actors/handler.js';
import type { Job } from '../../lib/core/actors/job.js';
import { Producer } from '../../lib/core/actors/producer.js';
import { routeOfClass } from '../../lib/core/message/message-class.js';
import { KinoNode } from '../../lib/node/kino-node.js';
import { settingsOf } from '../../lib/node/options.js';
import { Bridge } from '../../lib/features/relay/bridge.js';
import { RendezvousServer } from '../../lib/core/rendezvous/rendezvous-server.js';
import { Dice } from './dice.js';
import { Machine } from './machine.js';
import { News } from './news.js';
import { Answer, messageOf, Planner, resultOf, STEPS, type Plan } from './plans.js';
import { VirtualTime } from './virtual-time.js';

export interface Service {
  name: string;
  handlers: Map<number, HandlerOptions>;
  /** The index of its network. */
  home: number;
}

export interface Member {
  node: KinoNode;
  machine: Machine;
  service: Service;
  state: 'up' | 'closed' | 'crashed';
  handlers: Handler[];
  isSick?: boolean;
}

/** Bridges have a state too, and two nodes. */
export interface Span {
  bridge: Bridge;
  machine: Machine;
  from: number;
  to: number;
  state: Member['state'];
}

/** One start of a handler. */
export interface Run {
  plan: Plan;
  member: Member;
  job: Job;
  options: HandlerOptions;
  /** The runs of the same handler that had not settled when it started. */
  beside: Run[];
  /** Whether another run with its key had not settled on its node. */
  sharedKey: boolean;
  hasReturned: boolean;
  wasWrittenOff(): boolean;
}

export interface Request {
  plan: Plan;
  member: Member;
  /** Whether its caller set a short deadline. */
  isHasty: boolean;
  values: unknown[];
  outcomes: ({ value: unknown } | { error: KinoError })[];
}

export const RESTART_GRACE_MS = 4_000;

/** An event whose sender waits for a receipt, or for the service `to` to have it. */
export interface Confirmation {
  plan: Plan;
  member: Member;
  to: Service | undefined;
  outcome?: 'kept' | 'broken';
  /** The runs of it that had returned when its sender went on. */
  returned: Run[];
}

const rendezvousOf = (home: number) => `127.0.0.1:${7400 + home}`;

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
  /** Whether its storm does nothing but restart nodes, and whether one stayed away past its grace. */
  readonly hasOnlyRestarts: boolean;
  hasLongAbsence = false;
  /** One for each network. Several networks are joined by a ring of bridges. */
  readonly rendezvous: { server: RendezvousServer; machine: Machine }[] = [];
  readonly networks: number;
  readonly spans: Span[] = [];
  readonly receipts: { plan: Plan; member: Member; outcome?: 'kept' | 'broken' | 'early' }[] = [];
  readonly confirmations: Confirmation[] = [];
  readonly news = new News(this);
  readonly ticks = new Set<number>();
  readonly #keysInUse = new Set<string>();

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
    this.hasOnlyRestarts = this.isStormy && dice.chance(0.4);
    this.networks = dice.pick([1, 1, 1, 2, 3]);
    this.services = dice.times(this.networks, 3, (index) => ({
      name: `s${index}`,
      handlers: new Map(),
      home: index % this.networks,
    }));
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
          shared: true,
          timeoutMs: this.isStormy && !this.hasOnlyRestarts && dice.chance(0.2) ? 60 : undefined,
          everyReplica: dice.chance(0.2),
          overflow: dice.chance(0.15) ? 'drop' : 'wait',
        });
      }
    }
  }

  get living() {
    return this.members.filter(({ state }) => state === 'up');
  }

  /** The nodes of members and bridges alike, with the state of their process. */
  get everyNode() {
    return [
      ...this.members,
      ...this.spans.flatMap(({ bridge, ...span }) =>
        [bridge.near, bridge.far].map((node) => ({ ...span, node })),
      ),
    ];
  }

  async startRendezvous(home: number) {
    const machine = new Machine(this.time, this.network, this.dice);
    const options = { listen: rendezvousOf(home), network: machine.network, peerTimeoutMs: 1_000 };
    this.rendezvous[home] = { server: new RendezvousServer(options, machine.runtime), machine };
    await this.rendezvous[home].server.start();
  }

  async startNode(service: Service) {
    const machine = new Machine(this.time, this.network, this.dice);
    const node = new KinoNode(this.#settings(service.home, service.name, machine), machine.runtime);
    const member: Member = { node, machine, service, state: 'up', handlers: [] };
    this.members.push(member);
    node.listeners.add('deadLetter', (letter) => this.deadLetters.push(letter));
    member.handlers = Array.from(service.handlers, ([route, options]) =>
      this.#handlerOf(member, route, options),
    );
    node.addHandlers(member.handlers);
    this.news.listen(member);
    await node.announce();
  }

  async startBridge(from: number, to: number) {
    const machine = new Machine(this.time, this.network, this.dice);
    const [far, near] = [from, to].map((home) => this.#settings(home, 'bridge', machine));
    const bridge = new Bridge(
      { from: far, to: near, routes: ['step*', 'news.*'] },
      machine.runtime,
    );
    this.spans.push({ bridge, machine, from, to, state: 'up' });
    bridge.listeners.add('deadLetter', (letter) => this.deadLetters.push(letter));
    await bridge.start().catch(() => {});
  }

  request(member: Member, plan: Plan, isHasty: boolean) {
    const { dice } = this;
    const request: Request = { plan, member, isHasty, values: [], outcomes: [] };
    this.requests.push(request);
    const message = this.#messageFor(plan, isHasty ? { timeoutMs: dice.between(1, 200) } : {});
    member.node.core.calls.start(message, plan.streams ? 'stream' : [Answer], {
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
    void member.node.core.oneWay.send(this.#messageFor(plan, {}), plan.distribution);
  }

  sendWithReceipt(member: Member, plan: Plan) {
    const receipt: World['receipts'][number] = { plan, member };
    this.receipts.push(receipt);
    const hasRun = () => this.runs.some((run) => run.plan.id === plan.id && run.hasReturned);
    member.node.core.oneWay.send(this.#messageFor(plan, { receipt: true }), 'unicast').then(
      () => (receipt.outcome = hasRun() ? 'kept' : 'early'),
      () => (receipt.outcome = 'broken'),
    );
  }

  emitAndConfirm(member: Member, plan: Plan) {
    const listeners = this.services.filter(({ handlers }) => handlers.has(plan.route));
    const to = this.dice.chance(0.5) ? this.dice.pick(listeners) : undefined;
    const confirmation: Confirmation = { plan, member, to, returned: [] };
    this.confirmations.push(confirmation);
    const message = this.#messageFor(plan, to ? { to: to.name } : { receipt: true });
    member.node.core.oneWay.send(message, plan.distribution).then(
      () => {
        confirmation.outcome = 'kept';
        confirmation.returned = this.runs.filter(
          (run) => run.plan.id === plan.id && run.hasReturned,
        );
      },
      () => (confirmation.outcome = 'broken'),
    );
  }

  /** Much more often than its handler can keep up with. */
  schedule({ node, machine }: Member, plan: Plan) {
    this.ticks.add(plan.id);
    if (node.isClosing) return;
    try {
      const handle = node.core.schedules.add(this.#messageFor(plan, {}), { everyMs: 20 });
      machine.runtime.clock.after(500, handle.cancel);
    } catch (error) {
      if (error.code !== 'OVERLOADED') throw error;
    }
  }

  #settings(home: number, service: string, { network }: Machine) {
    return settingsOf({
      rendezvous: rendezvousOf(home),
      service,
      network,
      peerTimeoutMs: 1_000,
      routeTimeoutMs: 1_500,
      restartGraceMs: RESTART_GRACE_MS,
      timeoutMs: this.isStormy ? 6_000 : 100_000,
      gracePeriodMs: this.dice.pick([50, 3_000]),
      threshold: { messages: this.dice.pick([2, 1024]) },
      maxInboxBytes: this.isCramped ? 2_000 : undefined,
      maxOutboxBytes: this.isCramped && this.isStormy ? 100_000 : undefined,
    });
  }

  #messageFor(plan: Plan, options: object) {
    return {
      route: routeOfClass(STEPS[plan.route]),
      value: messageOf(plan),
      options: { ...options, key: plan.key },
    };
  }

  #handlerOf(member: Member, route: number, options: HandlerOptions): Handler {
    const { node, machine } = member;
    const { clock } = machine.runtime;
    const running = new Map<Job, Run>();
    return {
      route: routeOfClass(STEPS[route]),
      kind: 'typed',
      options,
      gates: options.concurrency ? [new Gate(options.concurrency, node.core.inbox.scheduler)] : [],
      prepare: (job: Job) => {
        const producer = new Producer(job, {
          explain: String,
          recover: (error) => job.fail(error),
        });
        let wasWrittenOff = false;
        const settled = () => {
          wasWrittenOff = job.delivery.isFinished || job.outcome.kind === 'unknown';
          running.delete(job);
          this.#keysInUse.delete(`${node.id} ${job.envelope.key}`);
        };
        const start = () => {
          const plan = job.decode() as Plan;
          const key = `${node.id} ${plan.key}`;
          const sharedKey = plan.key !== undefined && this.#keysInUse.has(key);
          this.#keysInUse.add(key);
          const run = {
            sharedKey,
            plan,
            member,
            job,
            options,
            beside: [...running.values()],
            hasReturned: false,
            wasWrittenOff: () => wasWrittenOff || job.state === 'writtenOff',
          };
          this.runs.push(run);
          running.set(job, run);
          if (plan.holdsMs) clock.after(plan.takesMs + plan.holdsMs, job.hold());
          const finish = () => {
            if (plan.fails || member.isSick) return job.fail('as planned');
            run.hasReturned = true;
            producer.follow(plan.streams ? streamOf(plan) : resultOf(plan));
          };
          if (plan.takesMs) clock.after(plan.takesMs, finish);
          else finish();
        };
        return { start, endHook: settled, interrupt: () => producer.interrupt() };
      },
    };
  }
}

function streamOf({ id, streams }: Plan) {
  if (id % 2 === 0) return range(0, streams);
  return (async function* () {
    for (let value = 0; value < streams; value++) yield value;
  })();
}
