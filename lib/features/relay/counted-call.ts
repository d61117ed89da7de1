import type { Reply } from '../../core/message/envelope.js';
import { KinoError } from '../../core/message/kino-error.js';
import type { Span } from '../../core/monitoring/telemetry.js';

/** Tells a span how a relayed call ends, from replies that the relay passes on undecoded. */
export class CountedCall {
  #isOver = false;

  constructor(
    private readonly span: Span,
    private readonly service: string | undefined,
  ) {}

  replied({ failure, isLast }: Reply): void {
    if (failure) return this.end(new KinoError(failure.code, failure.message, failure));
    this.span.answered?.();
    if (isLast) this.end(undefined);
  }

  end(error: KinoError | undefined): void {
    if (!this.#isOver) this.span.end(error, this.service);
    this.#isOver = true;
  }
}
