import { bufferOf } from '../../core/message/payload.js';
import type { BundleRow, Trail } from './store.js';
import { otherRoutesOf, type Address, type StoredMessage } from './stored-message.js';

/** The JSON in the column `about`. The lists have an item for each entry. */
interface About extends Pick<StoredMessage, 'route' | 'otherRoutes'> {
  readonly routeId: number;
  readonly isUnicast: boolean;
  /** All of an exception's trail, with `hasRow`. For other entries, the routes that have had them, if any. */
  readonly trail?: (Trail & { readonly hasRow?: true }) | null;
  readonly positions: readonly number[];
  readonly keys: readonly (string | null)[];
  /** Those of the payloads. */
  readonly sizes?: readonly number[];
}

/** No JSON has this character. */
const BETWEEN_HEADERS = '\x03';

/**
 * Entries of one topic that a subscription is owed, and that the database has sent as one row. For a small
 * message, a row of its own would cost more than all the rest of its delivery.
 */
export class Bundle {
  readonly about: About;
  readonly address: Address;
  /** Entries that are to be shelved come without their headers and payloads. */
  readonly isToShelve: boolean;
  readonly #headers: readonly string[];
  readonly #payloads: Buffer | null;
  readonly #ends: readonly number[];

  constructor({ about, headers, payloads }: BundleRow) {
    this.about = JSON.parse(about) as About;
    const { route, isUnicast } = this.about;
    this.address = { route, otherRoutes: otherRoutesOf(this.about), isUnicast };
    this.isToShelve = headers === null;
    this.#headers = headers?.split(BETWEEN_HEADERS) ?? [];
    this.#payloads = payloads && bufferOf(payloads);
    let end = 0;
    this.#ends = this.about.sizes?.map((size) => (end += size)) ?? [];
  }

  sizeAt(index: number): number {
    return this.isToShelve ? 0 : this.#headers[index]!.length + this.about.sizes![index]!;
  }

  messageAt(index: number): StoredMessage {
    const { route, otherRoutes, keys, sizes } = this.about;
    const end = this.#ends[index]!;
    const payload = this.#payloads!.subarray(end - sizes![index]!, end);
    return { route, otherRoutes, key: keys[index]!, headers: this.#headers[index]!, payload };
  }
}
