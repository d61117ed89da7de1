type SignalListener = NonNullable<Parameters<EventTarget['addEventListener']>[1]>;

/**
 * Makes the listeners of `signal` run through `contain`. Node would rethrow what one of them throws
 * on a later turn, which ends the process.
 */
export function containListeners(
  signal: AbortSignal,
  contain: (code: () => unknown) => void,
): void {
  const wrappers = new WeakMap<SignalListener, SignalListener>();
  const wrapped = (listener: SignalListener): SignalListener => {
    // Node has its own answer to what is no listener.
    if (Object(listener) !== listener) return listener;
    const wrapper: SignalListener =
      wrappers.get(listener) ??
      ((event) =>
        void contain(() =>
          typeof listener === 'function'
            ? listener.call(signal, event)
            : listener.handleEvent(event),
        ));
    wrappers.set(listener, wrapper);
    return wrapper;
  };
  for (const name of ['addEventListener', 'removeEventListener'] as const) {
    Object.defineProperty(signal, name, {
      configurable: true,
      writable: true,
      value: (type: string, listener: SignalListener, options?: boolean | EventListenerOptions) =>
        EventTarget.prototype[name].call(signal, type, wrapped(listener), options),
    });
  }
}
