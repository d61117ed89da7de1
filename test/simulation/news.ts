import assert from 'node:assert/strict';
import { simpleHandler } from '../../lib/core/actors/handler.js';
import { listenerRoute } from '../../lib/core/message/route.js';
import type { Member, World } from './world.js';

/** Each wildcard, and the subjects that it matches. */
const WILDCARDS = { 'news.*': ['news.a'], 'news.>': ['news.a', 'news.b.c'] };

/** Events of patterns, heard by wildcard handlers in every service and by a subscription on every node. */
export class News {
  readonly #sent: { id: number; subject: string }[] = [];
  readonly #heard: { id: number; by: string }[] = [];
  readonly #subscriptions = new Map<Member, { unsubscribe(): void }>();

  constructor(private readonly world: World) {}

  listen(member: Member) {
    const { node, machine, service } = member;
    node.addHandlers(
      Object.keys(WILDCARDS).map((wildcard) =>
        simpleHandler(
          {
            route: listenerRoute(wildcard),
            kind: 'event',
            options: { threshold: { messages: 2 } },
          },
          (job) => {
            this.#heard.push({
              ...(job.decode() as { id: number }),
              by: `${service.name} ${wildcard}`,
            });
            machine.runtime.clock.after(5, () => job.complete());
          },
        ),
      ),
    );
    this.toggle(member);
  }

  /** Subscribes, or unsubscribes. */
  toggle(member: Member) {
    const { node } = member;
    this.#subscriptions.get(member)?.unsubscribe();
    if (this.#subscriptions.delete(member)) return;
    const events = node.subscriptions.observe('news.>', undefined);
    this.#subscriptions.set(
      member,
      events.subscribe(({ id }: any) => this.#heard.push({ id, by: node.id })),
    );
  }

  emit(member: Member) {
    const { id } = this.world.planner.step();
    const subject = this.world.dice.pick(WILDCARDS['news.>']);
    this.#sent.push({ id, subject });
    void member.node.core.oneWay.send({ route: subject, value: { id }, options: {} }, 'emit');
  }

  check() {
    const { isStormy, services, members } = this.world;
    for (const { id, subject } of this.#sent) {
      const hearers = this.#heard.filter((event) => event.id === id).map(({ by }) => by);
      const wildcards = Object.entries(WILDCARDS).filter(([, subjects]) =>
        subjects.includes(subject),
      );
      const all = [
        ...services.flatMap(({ name }) => wildcards.map(([wildcard]) => `${name} ${wildcard}`)),
        ...members.map(({ node }) => node.id),
      ];
      assert.deepEqual(
        hearers.toSorted(),
        all.filter((by) => !isStormy || hearers.includes(by)).toSorted(),
      );
    }
  }
}
