import type { Clock, Timer } from '../../core/runtime/clock.js';
import { describeError } from '../../core/runtime/log.js';
import { EtcdHost } from './etcd-host.js';
import type { EtcdSettings } from './etcd-options.js';
import { GrpcChannel } from './grpc-channel.js';

/** A host that has not answered by then does not keep the next from being asked. */
const STAGGER_MS = 250;
const MAX_TIMEOUT_MS = 5_000;

/** All of etcd's hosts. It stays with the one that answered last, so a stopped one delays one call. */
export class EtcdCluster {
  readonly #clock: Clock;
  readonly #timeoutMs: number;
  /** In the order in which they are asked. */
  #hosts: readonly EtcdHost[];

  constructor({ hosts, tls, login, ttlSeconds }: EtcdSettings, clock: Clock) {
    this.#clock = clock;
    const timeoutMs = (this.#timeoutMs = Math.min(MAX_TIMEOUT_MS, (ttlSeconds * 1000) / 2));
    this.#hosts = hosts.map(
      (url) => new EtcdHost(url.host, new GrpcChannel({ url, tls, clock, timeoutMs }), login),
    );
  }

  /**
   * Gives the first result of `work` on any host, and fails if none gives one in time. It may run on
   * several hosts at once, so it must do no harm when it is repeated.
   */
  ask<T>(work: (host: EtcdHost) => Promise<T>): Promise<T> {
    const untried = [...this.#hosts];
    /** For each host that has been asked, why it has given no result. */
    const reasons = new Map<EtcdHost, string>();
    let failures = 0;
    let stagger: Timer | undefined;
    let isOver = false;
    return new Promise((resolve, reject) => {
      const end = (askedFirstNextTime: readonly EtcdHost[]): void => {
        isOver = true;
        stagger?.cancel();
        deadline.cancel();
        this.#hosts = [...new Set([...askedFirstNextTime, ...this.#hosts])];
      };
      const giveUp = (): void => {
        end(untried);
        const lines = Array.from(reasons, ([{ name }, reason]) => `${name}: ${reason}`);
        reject(new Error(lines.join('; ')));
      };
      const askNext = (): void => {
        stagger?.cancel();
        const host = untried.shift();
        if (!host) return;
        stagger = this.#clock.after(STAGGER_MS, askNext);
        reasons.set(host, `no answer within ${this.#timeoutMs} ms`);
        const answered = (result: T): void => {
          if (isOver) return;
          end([host]);
          resolve(result);
        };
        const failed = (error: unknown): void => {
          if (isOver) return;
          reasons.set(host, describeError(error));
          if (++failures === this.#hosts.length) giveUp();
          else askNext();
        };
        work(host).then(answered, failed);
      };
      askNext();
      const deadline = this.#clock.after(this.#timeoutMs, giveUp);
    });
  }

  close(): void {
    for (const host of this.#hosts) host.close();
  }
}
