// Compiled by types.test.ts and never run. An `@ts-expect-error` above a line that compiles fails.
import { create, type DeclaredFields, type MessageClass } from 'nestjs-kino';

class Line {
  sku!: string;
  count?: number;

  describe() {
    return this.sku;
  }
}

class Paid {
  id!: string;
  at?: Date;
  scan?: Buffer;
  buyer?: { name: string } | null;
  lines?: Line[];
  byName?: Map<string, { sku: string }>;
  prices?: Record<string, { cents: number }>;
  means?: { kind: 'card'; last4: string } | { kind: 'cash' };
  pair?: [{ sku: string }, { sku: string; cents: number }];
  anything?: unknown;
  bag?: object;
}

class Tree {
  name!: string;
  children!: Tree[];
}

class Ping {}

class Entity {
  id!: string;
  cardToken!: string;
}

class Guarded {
  id!: string;
  protected cardToken!: string;
}

class Exact {
  id!: string;

  save() {}
}

class RichLine extends Line {
  cost!: number;
}

interface Branch {
  name: string;
  children: Branch[];
}

interface SecretBranch {
  name: string;
  children: (SecretBranch & { secret: string })[];
}

declare const id: string;
declare const branded: string & { __brand: 'id' };
declare const user: { name: string; password: string };
declare const priced: { sku: string; cents: number };
declare const card: { kind: 'card'; last4: string; number: string };
declare const cash: { kind: 'cash'; last4: string };
declare const loose: Record<string, string> & { id: string };

export function allowed(paid: Paid, branch: Branch, tree: Tree, parsed: any) {
  create(Paid, paid);
  create(Paid, new Exact());
  create(Paid, parsed);
  create(Paid, { id: branded });
  create(Paid, { id, at: new Date(), scan: Buffer.of(1), buyer: null, lines: [new Line()] });
  create(Paid, {
    id,
    lines: [],
    byName: new Map([['a', { sku: 'a' }]]),
    prices: { a: { cents: 1 } },
  });
  create(Paid, { id, means: { kind: 'card', last4: '1' }, anything: user, bag: user });
  create(Paid, { id, pair: [{ sku: 'a' }, priced] });
  create(Tree, tree);
  create(Tree, branch);
  create(Ping, {});
  create(Tree, { name: 'a', children: [{ name: 'b', children: [] }] });
  create(Paid, { id, byName: new Map() });
  create(Tree, { name: 'a', children: [...tree.children, tree] });
}

export function refused(either: Exact | Entity, branch: SecretBranch) {
  // @ts-expect-error An entity has more columns.
  create(Paid, new Entity());
  // @ts-expect-error So has its spread.
  create(Paid, { ...new Entity() });
  // @ts-expect-error So has one member of a union.
  create(Paid, either);
  // @ts-expect-error A protected field is sent too.
  create(Paid, new Guarded());
  // @ts-expect-error Any key could be there.
  create(Paid, loose);
  // @ts-expect-error A nested object has more.
  create(Paid, { id, buyer: user });
  // @ts-expect-error An item of an array has more.
  create(Paid, { id, lines: [new RichLine()] });
  // @ts-expect-error Only another place of the tuple has this field.
  create(Paid, { id, pair: [priced, priced] });
  // @ts-expect-error A literal elsewhere does not turn the check off.
  create(Paid, { id, means: { kind: 'cash' }, buyer: user });
  // @ts-expect-error A literal of one member has a field of another.
  create(Paid, { id, means: { kind: 'cash', last4: '1' } });
  // @ts-expect-error A value of a Map has more.
  create(Paid, { id, byName: new Map([['a', priced]]) });
  // @ts-expect-error A value of a record has more.
  create(Paid, { id, prices: { a: priced } });
  // @ts-expect-error No member of the declared union has this field.
  create(Paid, { id, means: card });
  // @ts-expect-error Only another member has it.
  create(Paid, { id, means: cash });
  // @ts-expect-error A recursive type has more, further down.
  create(Tree, branch);
  // @ts-expect-error An item of a literal has more.
  create(Tree, { name: 'a', children: [{ name: 'b', children: [], ...user }] });
  // @ts-expect-error The class declares nothing.
  create(Ping, user);
}

function make<T extends object, const Source extends object>(
  type: MessageClass<T>,
  fields: DeclaredFields<T, Source>,
) {
  return create<T, Source>(type, fields);
}

export function recordsWithAnyKeys(currency: string) {
  create(Paid, { id, prices: { [currency]: { cents: 1 }, 2027: { cents: 2 } } });
  create(Paid, { id, prices: Object.fromEntries([[currency, { cents: 1 }]]) });
  // @ts-expect-error Their values are checked all the same.
  create(Paid, { id, prices: { 2027: priced } });
}

export function fromAUnion(source: { id: typeof id } | { id: typeof id; secret: string }) {
  // @ts-expect-error One member has more.
  create(Paid, source);
}

export function throughAHelper() {
  make(Paid, { id });
  // @ts-expect-error Whatever literals they write.
  make(Paid, { id, means: { kind: 'cash' }, buyer: user });
  // @ts-expect-error The helper's callers are checked.
  make(Paid, new Entity());
}
