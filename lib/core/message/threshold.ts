import { oneOf, options, wholeNumber } from '../runtime/checks.js';

/** Unfinished input allowed on a channel: from one sender, on one route. */
export interface Threshold {
  /** Default: 1024. */
  messages?: number;
  /** Payload bytes. A larger message passes when the channel is empty. Default: 4 MiB. */
  bytes?: number;
  /** A blocked channel resumes as messages finish (the default), or once all have. */
  resume?: 'finished' | 'drained';
}

export type FullThreshold = Readonly<Required<Threshold>>;

export const DEFAULT_THRESHOLD: FullThreshold = {
  messages: 1024,
  bytes: 4 * 1024 * 1024,
  resume: 'finished',
};

export const checkThreshold = options({
  messages: wholeNumber(1),
  bytes: wholeNumber(1),
  resume: oneOf('finished', 'drained'),
});
