import type { Copy } from './copy.js';
import { arrayOf } from './database.js';
import { openPartsOf } from './open-parts.js';
import type { Change, ProgressRecord, Trail } from './store.js';

/** What a courier reads of the log ahead of what it has sent. */
export const READ_AHEAD = { entries: 2_048, bytes: 1024 * 1024 };

/** What `shelve` needs to know of an entry. */
type Shelvable = Pick<Copy, 'position' | 'routeId' | 'key'>;

/** What has happened since the last record. */
class Journal {
  /** Positions that are to get an exception, by route and by the routes that have had them. */
  readonly shelved = new Map<string, { route: number; had: Trail['had']; positions: number[] }>();
  readonly shelvedKeys = new Set<string>();
  readonly changed: ProgressRecord['changed'][number][] = [];
  readonly finishedRows: number[] = [];
  readonly endedKeys: string[] = [];
  /** Whether some message waits for this to be recorded. */
  isAwaited = false;
  isEmpty = true;
}

/**
 * The part of a subscription that its courier has in memory, and the account of it that the tables get.
 *
 * The unfinished messages of a key are either all here, in a chain, or all exceptions, of which only the
 * oldest is fetched. Either way the next one is not `ready` until the one before is recorded as finished.
 */
export class Window {
  readonly #copies = new Map<number, Copy>();
  readonly #chains = new Map<string, Copy[]>();
  #ready: Copy[] = [];
  #journal = new Journal();
  /** Of the copies that are unsent, those that came from the log, and by route those that are exceptions. */
  readonly #unsent = { entries: 0, bytes: 0, rows: new Map<number, number>() };

  /** Each entry up to `position` is finished, or has an exception, or is here. */
  constructor(public position: number) {}

  get hasUnsent(): boolean {
    return this.#ready.length > 0 || this.#unsent.entries > 0;
  }

  /** How many entries to read. It is none until there is room for many, which makes for fewer round trips. */
  get room(): number {
    const { entries, bytes } = this.#unsent;
    const isLow = entries <= READ_AHEAD.entries / 2 && bytes <= READ_AHEAD.bytes;
    return isLow ? READ_AHEAD.entries - entries : 0;
  }

  get hasNews(): boolean {
    return !this.#journal.isEmpty;
  }

  get needsRecord(): boolean {
    return this.#journal.isAwaited;
  }

  /** Whether the next record changes any exception. */
  get changesRows(): boolean {
    const { shelved, changed, finishedRows } = this.#journal;
    return shelved.size + changed.length + finishedRows.length > 0;
  }

  /** Whether exceptions of this route are here and wait for room, so that more would be of no use. */
  hasRowsOf(routeId: number): boolean {
    return (this.#unsent.rows.get(routeId) ?? 0) > 0;
  }

  rowsInHand(): number[] {
    return [...this.#copies.values()]
      .filter(({ hasRow }) => hasRow)
      .map(({ position }) => position);
  }

  movedTo(position: number): void {
    if (position !== this.position) this.#journal.isEmpty = false;
    this.position = position;
  }

  add(copy: Copy): void {
    const { key } = copy;
    const journal = this.#journal;
    if (key !== null && !copy.hasRow && journal.shelvedKeys.has(key)) return this.shelve(copy);
    this.#copies.set(copy.position, copy);
    this.#count(copy, 1);
    const chain = key === null ? undefined : this.#chains.get(key);
    if (chain) {
      chain.push(copy);
      journal.isAwaited ||= chain[0]!.state === 'over';
    } else {
      if (key !== null) this.#chains.set(key, [copy]);
      this.#ready.push(copy);
    }
  }

  /** Offers each copy that may be sent to `place`, which returns false for one that has to wait. */
  offer(place: (copy: Copy) => boolean): void {
    const offered = this.#ready;
    this.#ready = [];
    const waiting = offered.filter((copy) => copy.state === 'unsent' && !place(copy));
    this.#ready = this.#ready.length > 0 ? waiting.concat(this.#ready) : waiting;
  }

  sent(copy: Copy, replica: string): void {
    this.#setState(copy, 'sent');
    copy.sentTo = replica;
  }

  /** No handler has started on it. */
  returned(copy: Copy): void {
    this.#setState(copy, 'unsent');
    this.#ready.push(copy);
  }

  finished(copy: Copy): void {
    const journal = this.#journal;
    this.#setState(copy, 'over');
    if (copy.hasRow) journal.finishedRows.push(copy.position);
    if (copy.key !== null) journal.endedKeys.push(copy.key);
    journal.isAwaited ||=
      copy.hasRow || (copy.key !== null && this.#chains.get(copy.key)!.length > 1);
  }

  /** Leaves a copy to its exception, which is to say this. The later ones of its key follow it. */
  change(copy: Copy, change: Change): void {
    const { position, key, trail } = copy;
    if (key !== null) this.#shelveKey(key);
    if (key !== null) this.#chains.delete(key);
    this.#addRow(copy);
    this.#setState(copy, 'over');
    this.#journal.changed.push({ ...trail, delayMs: 0, ...change, position, key });
  }

  /** Gives an entry that is not here an exception, and all that is unfinished of its key as well. */
  shelve(entry: Shelvable, had: Trail['had'] = null): void {
    if (entry.key !== null) this.#shelveKey(entry.key);
    this.#note(entry, had);
  }

  /** Shelves the entries that were read before `time` and wait behind their key, other than on these routes. */
  shelveHeld(time: number, exceptRoutes: readonly number[]): void {
    for (const [key, [, next]] of this.#chains)
      if (next && next.readAt < time && !exceptRoutes.includes(next.routeId)) this.#shelveKey(key);
  }

  /** The routes that have entries which were read before `time`, and still wait for room at a replica. */
  blockedRoutes(time: number): number[] {
    const waiting = this.#ready.filter(({ state, readAt }) => state === 'unsent' && readAt < time);
    return [...new Set(waiting.map(({ routeId }) => routeId))];
  }

  shelveRoutes(routeIds: readonly number[]): void {
    for (const copy of this.#copies.values()) {
      if (copy.state !== 'unsent' || copy.hasRow || !routeIds.includes(copy.routeId)) continue;
      if (copy.key === null) this.#evict(copy);
      else this.#shelveKey(copy.key);
    }
  }

  /** Returns what to record, and the function to call when that has been done. */
  record(): { record: ProgressRecord; recorded(): void } {
    const { shelved, changed, finishedRows, endedKeys } = this.#journal;
    this.#journal = new Journal();
    const record = {
      position: this.position,
      open: openPartsOf(this.#copies.values()),
      shelved: Array.from(shelved.values(), (part) => ({
        ...part,
        positions: arrayOf(part.positions),
      })),
      changed,
      finished: arrayOf(finishedRows),
      endsKeys: endedKeys.length > 0,
    };
    return { record, recorded: () => endedKeys.forEach((key) => this.#freeKey(key)) };
  }

  #freeKey(key: string): void {
    const chain = this.#chains.get(key)!;
    chain.shift();
    if (chain.length > 0) this.#ready.push(chain[0]!);
    else this.#chains.delete(key);
  }

  /** The first of the chain stays if a replica has it, or if it is finished and that is not recorded yet. */
  #shelveKey(key: string): void {
    const chain = this.#chains.get(key) ?? [];
    this.#journal.shelvedKeys.add(key);
    for (const copy of chain.splice(chain[0]?.state === 'unsent' ? 0 : 1)) this.#evict(copy);
    if (chain.length === 0) this.#chains.delete(key);
    else if (chain[0]!.state === 'sent') this.#addRow(chain[0]!);
  }

  #evict(copy: Copy): void {
    this.#setState(copy, 'over');
    this.#addRow(copy);
  }

  #addRow(copy: Copy): void {
    this.#journal.isAwaited = true;
    if (copy.hasRow) return;
    this.#count(copy, -1);
    copy.hasRow = true;
    this.#count(copy, 1);
    this.#note(copy, copy.trail.had);
  }

  #note({ position, routeId: route }: Shelvable, had: Trail['had']): void {
    const journal = this.#journal;
    const name = had ? `${route} ${had.join('\n')}` : String(route);
    if (!journal.shelved.get(name)?.positions.push(position))
      journal.shelved.set(name, { route, had, positions: [position] });
    journal.isAwaited = true;
    journal.isEmpty = false;
  }

  #setState(copy: Copy, state: Copy['state']): void {
    this.#count(copy, -1);
    copy.state = state;
    this.#count(copy, 1);
    if (state === 'over') this.#copies.delete(copy.position);
    this.#journal.isEmpty = false;
  }

  /** Exceptions that wait for one particular replica, or for their turn as suspects, hold up no others. */
  #count({ state, hasRow, routeId, size, trail }: Copy, sign: 1 | -1): void {
    const unsent = this.#unsent;
    if (state !== 'unsent') return;
    if (!hasRow) {
      unsent.entries += sign;
      unsent.bytes += sign * size;
    } else if (trail.crashes === null && trail.holder === null)
      unsent.rows.set(routeId, (unsent.rows.get(routeId) ?? 0) + sign);
  }
}
