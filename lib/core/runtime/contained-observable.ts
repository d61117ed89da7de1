import { Observable, Subscriber, type Observer, type Operator, type Subscription } from 'rxjs';

type Subscribe<T> = ConstructorParameters<typeof Observable<T>>[0];
type Subscribing<T> = Partial<Observer<T>> | ((value: T) => void) | null | undefined;

/**
 * An Observable that hands what its subscribers' `next` callbacks throw to `onThrow`, through any
 * operators. RxJS would rethrow that on a later turn, which ends the process.
 */
export class ContainedObservable<T> extends Observable<T> {
  constructor(
    private readonly onThrow: (error: unknown) => void,
    subscribe?: Subscribe<T>,
  ) {
    super(subscribe);
  }

  /** Operators make their result with this method, which is how `Subject` keeps its class too. */
  override lift<R>(operator?: Operator<T, R>): Observable<R> {
    return Object.assign(new ContainedObservable<R>(this.onThrow), { source: this, operator });
  }

  override subscribe(
    listener?: Subscribing<T>,
    error?: ((error: unknown) => void) | null,
    complete?: (() => void) | null,
  ): Subscription {
    // An operator's subscriber deals with its own errors.
    if (listener instanceof Subscriber) return super.subscribe(listener);
    const observer: Partial<Observer<T>> =
      typeof listener === 'function' || !listener
        ? {
            next: listener ?? undefined,
            error: error ?? undefined,
            complete: complete ?? undefined,
          }
        : listener;
    return super.subscribe({
      next: (value) => {
        try {
          observer.next?.(value);
        } catch (thrown) {
          this.onThrow(thrown);
        }
      },
      error: observer.error?.bind(observer),
      complete: observer.complete?.bind(observer),
    });
  }
}
