/** What the benchmark sends. Each kind is made from a seed, so that every process can make the same. */

export type PayloadKind = keyof typeof MAKERS;

/** A kind of payload, and its size: in rows for a list, and otherwise in characters or bytes. */
export type PayloadSpec = readonly [kind: PayloadKind, size: number];

const WORDS =
  `the order was shipped from our warehouse and should arrive within three working days please
  contact support if anything is missing invoice total includes tax delivery return policy`.split(
    /\s+/,
  );
const NAMES = ['Ada', 'Grace', 'José', 'Mei', 'Oluwaseun', 'Priya', 'Søren', 'Tom', 'Zoë', 'Ivan'];
const PHRASES = [
  'Ваш заказ отправлен',
  'ご注文を発送しました',
  'تم شحن طلبك',
  'Größe ändern',
  '🎉',
];

/** A small generator of pseudo-random values: Park and Miller's. */
class Dice {
  #state: number;

  constructor(seed: number) {
    this.#state = 1 + ((seed * 7_919 + 104_729) % 2_147_483_646);
  }

  below(limit: number): number {
    this.#state = (this.#state * 48_271) % 2_147_483_647;
    return this.#state % limit;
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.below(choices.length)]!;
  }

  list<T>(length: number, make: () => T): T[] {
    return Array.from({ length }, make);
  }

  words(count: number): string {
    return this.list(count, () => this.pick(WORDS)).join(' ');
  }

  id(length: number): string {
    return this.list(length, () => this.below(36).toString(36)).join('');
  }

  /** Pieces, joined until they have `length` characters. */
  text(length: number, piece: () => string): string {
    const pieces: string[] = [];
    for (let total = 0; total < length; total += pieces.at(-1)!.length) pieces.push(piece());
    return pieces.join('');
  }
}

function order(dice: Dice) {
  const name = dice.pick(NAMES);
  return {
    id: dice.below(10_000_000),
    reference: `ORD-${dice.id(8)}`,
    customer: `${name} ${dice.id(6)}`,
    status: dice.pick(['new', 'paid', 'shipped', 'refunded']),
    total: dice.below(100_000) / 100,
    quantity: 1 + dice.below(20),
    isGift: dice.below(5) === 0,
    note: null,
    address: { city: dice.words(1), zip: `${10_000 + dice.below(90_000)}` },
    tags: dice.list(1 + dice.below(3), () => dice.pick(WORDS)),
  };
}

/** What an ORM returns: instances, with dates, and with fields that some rows lack. */
class Article {
  readonly uuid: string;
  readonly title: string;
  readonly summary: string | undefined;
  readonly createdAt: Date;
  readonly score: number;
  readonly author: object | undefined;
  readonly comments: object[];

  constructor(dice: Dice) {
    this.uuid = [8, 4, 4, 4, 12].map((length) => dice.id(length)).join('-');
    this.title = dice.below(10) ? dice.words(5) : dice.pick(PHRASES);
    this.summary = dice.below(2) ? dice.words(20) : undefined;
    this.createdAt = new Date(1_700_000_000_000 + 37 * dice.below(2_000_000_000));
    this.score = dice.below(1_000_000) / 997;
    this.author = dice.below(4) ? { id: dice.below(5_000), name: dice.pick(NAMES) } : undefined;
    this.comments = dice.list(dice.below(3), () => ({ by: dice.pick(NAMES), text: dice.words(8) }));
  }
}

const MAKERS = {
  orders: (dice: Dice, rows: number) => dice.list(rows, () => order(dice)),
  articles: (dice: Dice, rows: number) => dice.list(rows, () => new Article(dice)),
  /** Objects whose keys are data, and so never repeat. */
  counters: (dice: Dice, rows: number) =>
    dice.list(rows, () => Object.fromEntries(dice.list(5, () => [dice.id(12), dice.below(1_000)]))),
  numbers: (dice: Dice, count: number) => dice.list(count, () => dice.below(2_000_000) / 1_013),
  html: (dice: Dice, length: number) =>
    dice.text(length, () => {
      const text = dice.below(8) ? dice.words(9) : dice.pick(PHRASES);
      return `<p class="${dice.pick(WORDS)}"><a href="/${dice.id(6)}">${text}</a></p>\n`;
    }),
  text: (dice: Dice, length: number) =>
    dice.text(length, () => `${dice.pick(WORDS)} `).slice(0, length),
  bytes: (dice: Dice, length: number) => Buffer.from(dice.list(length, () => dice.below(256))),
};

/** How many different payloads of a kind take turns, so that no cache holds the one and only. */
const VARIANTS = 8;
let latest: { kind: PayloadKind; size: number; seed: number; payloads: unknown[] } | undefined;

/** The payloads of a kind and size. Call `n` uses number `n` of them, going round. */
export function payloadsOf([kind, size]: PayloadSpec, seed: number): unknown[] {
  if (latest?.kind !== kind || latest.size !== size || latest.seed !== seed) {
    const dice = new Dice(seed);
    // The keys of counters must not come round soon, or they would be learnt.
    const count = kind === 'counters' ? Math.ceil(20_000 / size) : VARIANTS;
    latest = { kind, size, seed, payloads: dice.list(count, () => MAKERS[kind](dice, size)) };
  }
  return latest.payloads;
}
