import { Readable } from 'node:stream';
import type { NestInterceptor } from '@nestjs/common';
import { finalize, from, tap } from 'rxjs';

/** The most values that a producer sends ahead of its reader. */
export const WINDOW = 128;

export const INTERCEPTORS: { under: string; interceptor?: NestInterceptor }[] = [
  { under: 'no interceptor' },
  { under: 'an interceptor', interceptor: { intercept: (_, next) => next.handle().pipe(tap()) } },
];

export type Kind = 'an async generator' | 'a Readable' | 'an Observable';

export const PAUSABLE: Kind[] = ['an async generator', 'a Readable'];
export const KINDS: Kind[] = [...PAUSABLE, 'an Observable'];

interface Plan {
  /** How many values it yields: 0, 1, 2 and so on. */
  count?: number;
  /** What it waits for after the last. If that rejects, so does the producer. */
  after?: () => Promise<unknown>;
}

/** A handler that counts, and says how far it has come. */
export class Producer {
  produced = 0;
  hasEnded = false;

  constructor(
    private readonly kind: Kind,
    private readonly plan: Plan = {},
  ) {}

  readonly script = () => {
    const end = () => void (this.hasEnded = true);
    if (this.kind === 'an async generator') return this.#count(end);
    if (this.kind === 'an Observable') return from(this.#count()).pipe(finalize(end));
    const source = this.#count();
    return new Readable({
      objectMode: true,
      highWaterMark: 0,
      read() {
        source.next().then(
          ({ done, value }) => this.push(done ? null : value),
          (error) => this.destroy(error),
        );
      },
    }).on('close', end);
  };

  async *#count(end?: () => void) {
    const { count = Infinity, after } = this.plan;
    try {
      while (this.produced < count) yield this.produced++;
      await after?.();
    } finally {
      end?.();
    }
  }
}
