import { setTimeout as sleep } from 'node:timers/promises';
import { PGlite } from '@electric-sql/pglite';
import { create, KinoMessage } from 'nestjs-kino';
import { afterAll, beforeAll, expect, it, onTestFailed } from 'vitest';
import { Dice, seedRuns } from '../../../simulation/dice.js';
import { durableNetwork } from '../../../support/durable-network.js';
import { logs } from '../../../support/logs.js';
import { handles, hears } from '../../../support/scripted.js';
import { until } from '../../../support/waiting.js';

/*
 * Random sequences of deploys, renames, crashes, lost answers and operations, against a plain list of what
 * was committed. A seed fixes the sequence and not the timing. `SEEDS=1-200` runs more.
 */

@KinoMessage('paid')
class PaidV1 {
  n!: number;
}
@KinoMessage('paid', { version: 2 })
class PaidV2 {
  n!: number;
}

const STEPS = 70;
const BUILDS = {
  exact: ['order.placed', 'order.viewed', PaidV1],
  wildcard: ['order.*', PaidV1],
  nextVersion: ['order.placed', 'order.viewed', PaidV2],
  faulty: ['order.placed', PaidV2],
  last: ['order.placed', 'order.viewed', PaidV1, PaidV2],
};
type Build = keyof typeof BUILDS;
type App = Awaited<ReturnType<ReturnType<typeof durableNetwork>['start']>>;

interface Event {
  n: number;
  kind: string;
  key: string | undefined;
  isPoison: boolean;
  failures: number;
}

let pglite: PGlite;
beforeAll(async () => void (pglite = await PGlite.create()), 120_000);
afterAll(() => pglite.close());

class Service {
  replicas: (App & { isUp: boolean })[] = [];
  /** The events that have been handled, in that order. */
  readonly handled: number[] = [];
  /** Whether anything has happened to it after which a message may come again. */
  mayRepeat = false;
  /** Whether it has ever run without `order.viewed`, whose messages then lose their place. */
  hasDropped = false;

  constructor(public name: string) {}
}

class Model {
  readonly committed = new Map<number, Event>();
  readonly services = [new Service('mail'), new Service('audit')];
  /** What has happened, to explain a failure. */
  readonly story: string[] = [];
  readonly #apps = durableNetwork();
  readonly #restarts: Promise<unknown>[] = [];
  #producers: (App & { link: { isDead: boolean; losesAnswers: number } })[] = [];
  #producerName = 'orders';
  #count = 0;

  constructor(
    private readonly dice: Dice,
    private readonly schema: string,
    /** Without faults, every message must come exactly once. */
    private readonly hasFaults: boolean,
  ) {}

  get durable() {
    return this.dice.pick(this.#producers).durable;
  }

  async run() {
    const { dice, services } = this;
    for (const service of services) await this.#listen(service, 'exact');
    await this.#produce();
    await this.#apps.network.idle({ timeoutMs: 20_000 });
    const changes = [
      this.#deploy,
      this.#deploy,
      this.#stop,
      this.#deployProducer,
      this.#pause,
      this.#rename,
      this.#park,
    ];
    const faults = this.hasFaults
      ? [this.#crash, this.#crashProducer, this.#loseAnswers, this.#replay]
      : [];
    for (let step = 0; step < STEPS; step++) {
      const act = dice.chance(0.6) ? this.#emit : dice.pick([...changes, ...faults]);
      const service = dice.pick(services);
      this.story.push(`${act.name} ${service.name}`);
      await act.call(this, service);
      if (dice.chance(0.3)) await sleep(dice.between(0, 20));
    }
    await this.#heal();
  }

  async #heal() {
    const isPoison = ({ isPoison: is }: Event) => is;
    for (const { link } of this.#producers) link.losesAnswers = 0;
    for (const service of this.services) {
      await this.#stop(service);
      await this.#listen(service, 'last');
      await this.durable.resume({ service: service.name });
    }
    const poisons = [...this.committed.values()].filter(isPoison).length;
    const isDone = async () => {
      await Promise.all(this.#restarts);
      await this.#apps.network.idle({ timeoutMs: 20_000 });
      const parked = await this.durable.parked();
      for (const { messageId, service } of parked) {
        const { payload } = (await this.durable.show(messageId, { payload: true }))!;
        if (service !== this.services[0].name || !this.committed.get((payload as any).n)!.isPoison)
          await this.durable.retry({ messageId, service });
      }
      const backlogs = await this.durable.backlogs();
      return (
        parked.length === poisons && backlogs.every(({ backlog, timers }) => backlog + timers === 0)
      );
    };
    await until(isDone, 25_000).catch(async (error) => {
      throw new Error(
        JSON.stringify([
          await this.durable.backlogs(),
          await this.durable.parked(),
          logs.slice(-9),
        ]),
        { cause: error },
      );
    });
  }

  async #emit() {
    const { dice, durable } = this;
    const events: Event[] = [];
    const commits = dice.chance(0.9);
    const transacting = pglite.transaction(async (transaction) => {
      for (const _ of dice.times(1, 4, () => {})) {
        const n = this.#count++;
        const kind = dice.pick([
          'order.placed',
          'order.viewed',
          'one version',
          'two versions',
          'timer',
        ]);
        const isPoison = this.hasFaults && kind === 'order.placed' && dice.chance(0.03);
        const key =
          !isPoison && kind !== 'timer' && dice.chance(0.7)
            ? dice.pick(['a', 'b', 'c'])
            : undefined;
        const options = { transaction, key, id: dice.chance(0.2) ? n : undefined };
        const emit = () => {
          if (kind === 'timer')
            return durable.emit('order.placed', { n }, { ...options, delayMs: 30 });
          if (kind === 'one version') return durable.emit(create(PaidV1, { n }), options);
          if (kind === 'two versions')
            return durable.emit([create(PaidV2, { n }), create(PaidV1, { n })], options);
          return durable.emit(kind, { n }, options);
        };
        await emit();
        if (options.id !== undefined) await emit();
        events.push({
          n,
          kind,
          key,
          isPoison,
          failures: dice.chance(0.15) ? dice.between(1, 4) : 0,
        });
      }
      if (!commits) throw new Error('rolled back');
      for (const event of events) this.committed.set(event.n, event);
    });
    await (commits ? transacting : expect(transacting).rejects.toThrow('rolled back'));
  }

  async #listen(service: Service, build: Build) {
    service.hasDropped ||= build === 'faulty';
    let isUp = true;
    const script = async ({ n }: { n: number }, { attempt }: any) => {
      if (n % 3 === 0) await sleep(n % 7);
      const event = this.committed.get(n);
      const replica = await starting;
      if (!isUp || !replica.isUp) return new Promise(() => {});
      if (event?.isPoison && service === this.services[0]) {
        isUp = false;
        this.#kill(service, replica);
        return this.#restarts.push(this.#listen(service, build));
      }
      if (attempt <= (event?.failures ?? 0)) throw new Error('not yet');
      this.story.push(`${n} ${event?.kind} ${event?.key} handled by ${replica.id}`);
      return service.handled.push(n);
    };
    const controllers = BUILDS[build].map((route) =>
      typeof route === 'string'
        ? hears(route, script, { durable: true })
        : handles(route, script, { durable: true }),
    );
    const starting = this.#apps
      .start(service.name, controllers)
      .then((app) => ({ ...app, isUp: true }));
    service.replicas.push(await starting);
    this.story.push(`${(await starting).id} runs ${build}`);
  }

  #kill(service: Service, replica: Service['replicas'][number]) {
    service.mayRepeat = true;
    service.replicas = service.replicas.filter((each) => each !== replica);
    if (replica.isUp) replica.crash();
    replica.isUp = false;
  }

  async #close(service: Service, replicas: Service['replicas']) {
    service.replicas = service.replicas.filter((each) => !replicas.includes(each));
    for (const replica of replicas) if (replica.isUp) await replica.close();
  }

  async #stop(service: Service) {
    while (this.#restarts.length > 0 || service.replicas.length > 0) {
      await Promise.all(this.#restarts.splice(0));
      await this.#close(service, service.replicas);
    }
  }

  async #deploy(service: Service) {
    if (this.dice.chance(0.3)) await this.#stop(service);
    const old = [...service.replicas];
    await this.#listen(
      service,
      this.dice.pick(['exact', 'wildcard', 'nextVersion', 'faulty'] as const),
    );
    await this.#emit();
    if (this.dice.chance(0.8)) await this.#close(service, old);
  }

  #crash(service: Service) {
    if (service.replicas.length > 0) this.#kill(service, this.dice.pick(service.replicas));
  }

  async #produce() {
    const link = { isDead: false, losesAnswers: 0 };
    const lost = new Error('Connection terminated unexpectedly');
    const database = {
      exec: (script: string) => pglite.exec(script),
      listen: (channel: string, callback: (payload: string) => void) =>
        pglite.listen(channel, callback),
      async query(text: string, values?: unknown[]) {
        if (link.isDead) throw lost;
        const result = await pglite.query(text, values);
        if (!/\.(exchange|poll|claim|subscribe|restate)\(/.test(text) || link.losesAnswers === 0)
          return result;
        link.losesAnswers--;
        throw lost;
      },
    };
    const options = { pglite: database, schema: this.schema, retry: { attempts: 3, delayMs: 2 } };
    this.#producers.push({
      ...(await this.#apps.start(this.#producerName, [], options, { restartGraceMs: 30 })),
      link,
    });
  }

  async #deployProducer() {
    await this.#produce();
    if (this.#producers.length > 2 || this.dice.chance(0.7)) await this.#producers.shift()!.close();
  }

  async #crashProducer() {
    await this.#produce();
    const victim = this.#producers.shift()!;
    victim.link.isDead = true;
    victim.crash();
    for (const service of this.services) service.mayRepeat = true;
    // Its silence would take five seconds.
    await pglite.query(`delete from ${this.schema}.members where id = $1`, [victim.id]);
  }

  #loseAnswers() {
    this.dice.pick(this.#producers).link.losesAnswers = this.dice.between(1, 3);
  }

  async #pause({ name: service }: Service) {
    await this.durable[this.dice.chance(0.4) ? 'pause' : 'resume']({ service });
  }

  async #park({ name: service }: Service) {
    const [message] = await this.durable.history({ key: 'a', limit: 1 });
    if (message) await this.durable.park({ messageId: message.messageId, service });
    await this.#emit();
    await this.durable.retry({ service });
  }

  async #replay(service: Service) {
    if ([...this.committed.values()].some(({ isPoison }) => isPoison)) return;
    service.mayRepeat = true;
    await this.durable.replay({ service: service.name, since: new Date(Date.now() - 200) });
  }

  async #rename(service: Service) {
    const isProducer = this.dice.chance(0.3);
    const [from, to] = [isProducer ? this.#producerName : service.name, `name-${this.#count++}`];
    await this.durable.rename(from, to);
    if (!isProducer) return void (service.name = to);
    this.#producerName = to;
    // The replicas that still have the old name hear of it with their next poll.
    for (const { durable } of this.#producers)
      await until(async () => (await durable.backlogs()).some(({ producer }) => producer === to));
  }
}

it.each(seedRuns(6, 1).map(({ from }) => from))(
  'keeps every promise with seed %i',
  { timeout: 120_000 },
  async (seed) => {
    const model = new Model(new Dice(seed), `model_${seed}`, seed % 2 === 0);
    onTestFailed(() => console.log(model.story.join('\n')));
    await model.run();
    const events = [...model.committed.values()];
    for (const [index, { handled, mayRepeat, hasDropped }] of model.services.entries()) {
      const effects = [...new Set(handled)];
      const owed = events.filter(({ isPoison }) => !isPoison || index > 0).map(({ n }) => n);
      expect(effects.toSorted((a, b) => a - b)).toEqual(owed);
      if (!mayRepeat) expect(handled).toEqual(effects);
      for (const key of ['a', 'b', 'c']) {
        const ordered = events
          .filter((each) => each.key === key && !(hasDropped && each.kind === 'order.viewed'))
          .map(({ n }) => n);
        expect(effects.filter((n) => ordered.includes(n))).toEqual(ordered);
      }
    }
    expect(
      logs.filter(
        (line) => line.includes('wait for their database') && !line.includes('terminated'),
      ),
    ).toEqual([]);
  },
);
