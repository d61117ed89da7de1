/** The data of a message: its properties without its methods. */
export type MessageFields<T> = {
  [Key in keyof T as T[Key] extends Method ? never : Key]: T[Key];
};

/**
 * `Source`, if it has no field at any depth that `T` does not declare. Every field of a source is
 * sent, and a class's own list of fields does not exist at run time, so only the compiler can check this.
 * Declare `Source` as `const Source extends object`. If it failed a tighter constraint, as a widened
 * literal does, the compiler would put that constraint in its place, and nothing would be checked.
 */
export type DeclaredFields<T, Source> = Inferring<Source> &
  NoInfer<MessageFields<T> & RefusalOf<Undeclared<Source, MessageFields<T>, '', never>>>;

/**
 * Any object fits this. The first branch has `Source` inferred from the whole argument, even a union, and the
 * second keeps a literal's tuples, as `const` asks.
 */
type Inferring<Source> = [Source] extends [never] ? Source : NoInfer<Source> | object;

/** No source has this property, so the compiler refuses it and prints the names. */
type RefusalOf<Names> = [Names] extends [never]
  ? unknown
  : { 'would send fields that the class does not declare': Names };

type Method = (...args: never[]) => unknown;

/** Values that travel as their content, and not field by field. A branded string is one. */
type Leaf = string | number | bigint | boolean | Date | ArrayBuffer | ArrayBufferView | Method;

type Same<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;

/** Whether `Pair` is a member of the union `Seen`, which ends the walk through a recursive type. */
type IsSeen<Pair, Seen> = true extends (Seen extends unknown ? Same<Pair, Seen> : never)
  ? true
  : false;

/** The paths of the fields that `Source` has and `Declared` lacks. `any` and `unknown` are not checked. */
type Undeclared<Source, Declared, Path extends string, Seen> = unknown extends Source | Declared
  ? never
  : true extends Same<Source, Declared> | IsSeen<[Source, Declared], Seen>
    ? never
    : OfEachSource<Source, Declared, Path, Seen | [Source, Declared]>;

/** A value is in order if one member of a declared union has all its fields. */
type OfEachSource<Source, Declared, Path extends string, Seen> = Source extends Leaf
  ? never
  : Source extends object
    ? Verdicts<Source, Candidates<Source, Declared>, Path, Seen> extends infer Each extends [
        unknown,
      ]
      ? true extends (Each extends [never] ? true : never)
        ? never
        : Each[0]
      : never
    : never;

/** The members of `Declared` that `Source` fits. A literal may fit none yet, and could be any object then. */
type Candidates<Source, Declared> = [Fitting<Source, Declared>] extends [never]
  ? Exclude<Extract<Declared, object>, Leaf>
  : Fitting<Source, Declared>;

type Fitting<Source, Declared> = Declared extends unknown
  ? Source extends Declared
    ? Declared
    : never
  : never;

/** For each member of `Declared`, the paths that it lacks. */
type Verdicts<Source, Declared, Path extends string, Seen> = Declared extends unknown
  ? [Same<Declared, object> extends true ? never : Inside<Source, Declared, Path, Seen>]
  : never;

type Inside<Source, Declared, Path extends string, Seen> = [Source, Declared] extends [
  Collection,
  Collection,
]
  ? OfItems<Source, Declared, Path, Seen>
  : OfFields<Source, Declared, Path, Seen> | Hidden<Source, Declared, Path>;

/** Each place of a tuple has a type of its own, so a field that another place declares is no excuse. */
type OfItems<Source, Declared, Path extends string, Seen> = [Source, Declared] extends [
  readonly [infer First, ...infer Rest],
  readonly [infer Wanted, ...infer Others],
]
  ? Undeclared<First, Wanted, Path, Seen> | OfItems<Rest, Others, Path, Seen>
  : Undeclared<ItemOf<Source>, ItemOf<Declared>, Path, Seen>;

type Collection = readonly unknown[] | ReadonlySet<unknown> | ReadonlyMap<unknown, unknown>;

type ItemOf<T> = T extends readonly unknown[]
  ? T[number]
  : T extends { values(): Iterable<infer Item> }
    ? Item
    : never;

type OfFields<Source, Declared, Path extends string, Seen> = {
  [Key in keyof Source & (string | number)]-?: Key extends keyof Declared
    ? Undeclared<Source[Key], Declared[Key], `${Path}${Key}.`, Seen>
    : `${Key}` extends keyof Declared
      ? Undeclared<Source[Key], Declared[`${Key}`], `${Path}${Key}.`, Seen>
      : IsSent<Source, Source[Key]> extends true
        ? `${Path}${Key}`
        : never;
}[keyof Source & (string | number)];

/** The methods of a class are not sent. Only the type of an object literal fits a `Record`. */
type IsSent<Source, Value> = 0 extends 1 & Value
  ? true
  : [Value] extends [undefined]
    ? false
    : [Value] extends [Method | undefined]
      ? Source extends Record<string, unknown>
        ? true
        : false
      : true;

/** A field that is `private` or `protected` is sent like any other, but types cannot name it. */
type Hidden<Source, Declared, Path extends string> = [
  HasPrivates<Source>,
  HasPrivates<Declared>,
] extends [true, false]
  ? `${Path}(private fields)`
  : never;

type HasPrivates<T> = { [Key in keyof T]: T[Key] } extends T ? false : true;
