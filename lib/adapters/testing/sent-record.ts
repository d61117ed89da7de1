import type { Metadata } from '../../core/message/call-options.js';
import type { Distribution } from '../../core/message/envelope.js';
import { classOfRoute } from '../../core/message/message-class.js';
import { routeName, withoutPartition } from '../../core/message/route.js';
import type { KinoNode } from '../../node/kino-node.js';

/** One message that a member of a `TestNetwork` sent. Replies are not among them. */
export interface SentMessage<T = unknown> {
  readonly route: string;
  /** A copy, as it was sent. A typed message is an instance of its class. */
  readonly message: T;
  readonly kind: 'request' | Distribution;
  readonly service: string | undefined;
  readonly node: string;
  readonly metadata: Metadata | undefined;
}

/** What some nodes have sent, oldest first. */
export class SentRecord {
  #entries: { route: string; sent: SentMessage }[] = [];

  watch({ id, codecs, sendObservers, settings }: KinoNode): void {
    sendObservers.push(({ route, payload, metadata }, kind) => {
      const sent = {
        route: routeName(route),
        // Read on demand, so that no `@Transform` runs that the app would not have run.
        get message() {
          return codecs.decode(payload, route, classOfRoute(route));
        },
        kind,
        service: settings.service,
        node: id,
        metadata: metadata === undefined ? undefined : JSON.parse(metadata),
      };
      this.#entries.push({ route: withoutPartition(route), sent });
    });
  }

  /** Those of one route in any partition, or with one name, or all. */
  of(wanted: string | undefined): SentMessage[] {
    return this.#entries
      .filter(
        ({ route, sent }) => wanted === undefined || wanted === route || wanted === sent.route,
      )
      .map(({ sent }) => sent);
  }

  clear(): void {
    this.#entries = [];
  }
}
