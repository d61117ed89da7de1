import { defaultMetadataStorage as commonJsStorage } from 'class-transformer/cjs/storage.js';
import type { MetadataStorage as Storage } from 'class-transformer/types/MetadataStorage.js';
import { Exclude, Expose, Transform, Type } from './transformer.js';

/*
 * class-transformer has no public way to read its decorators, so this module, and no other, reads its
 * private storage. Each copy of the library has a storage of its own. A process has several when the
 * package is installed twice, or when a bundler takes both its CommonJS build and its ES build.
 */

/** The storage's private fields, and a decorator that writes to each. */
const WRITERS = {
  _excludeMetadatas: () => Exclude(),
  _exposeMetadatas: () => Expose(),
  _transformMetadatas: () => Transform(({ value }) => value),
  _typeMetadatas: () => Type(() => Object),
};

type TableName = keyof typeof WRITERS;
/** What one kind of decorator has said, by class and then by property. */
type Table = Map<object, Map<string | undefined, unknown>>;

const TABLE_NAMES = Object.keys(WRITERS) as TableName[];
const QUERIES = [
  'findExposeMetadata',
  'findTransformMetadatas',
  'findTypeMetadata',
  'getExcludedProperties',
  'getExposedMetadatas',
  'getExposedProperties',
  'getStrategy',
] as const;

/** The questions that this package asks of a storage. */
export type Decorations = Pick<Storage, (typeof QUERIES)[number]>;

/** Matches the storage's constructor in source text. Minifiers keep the names of properties. */
const STORAGE_SOURCE = /\b_excludeMetadatas\s*=[^;,=]{0,24}new\s+Map/g;

let importedStorage: Storage | undefined;

/**
 * What the decorators of `type` and of its base classes say, whichever copy they came from. Those of
 * other copies are added to the imported one, so that a `ValidationPipe` builds the same instance.
 */
export function decorationsOf(type: object): Decorations {
  const storage = (importedStorage ??= findImportedStorage());
  for (const other of new Set([commonJsStorage, ...installedStorages()])) {
    if (other === storage) continue;
    for (const name of TABLE_NAMES) copyEntries(type, tableOf(other, name), tableOf(storage, name));
  }
  return storage;
}

/** Whether the source text of a bundle holds a copy whose decorators `decorationsOf` cannot see. */
export function hidesStorage(source: string): boolean {
  const copies = source.match(STORAGE_SOURCE)?.length;
  if (!copies) return false;
  const installed = installedStorages();
  const known = new Set([commonJsStorage, (importedStorage ??= findImportedStorage())]);
  return copies > [...known].filter((storage) => !installed.includes(storage)).length;
}

/** The storage that the decorators of `import ... from 'class-transformer'` write to. */
function findImportedStorage(): Storage {
  const missing = QUERIES.find((name) => typeof commonJsStorage[name] !== 'function');
  if (missing) throw unsupported(missing);
  const tables = TABLE_NAMES.map((name) => tableOf(commonJsStorage, name));
  const probe = class {};
  Exclude()(probe);
  if (tables.some((table) => table.delete(probe))) return commonJsStorage;
  // A bundler has chosen the ES build, whose storage Node could not import by its path.
  const written = Object.fromEntries(TABLE_NAMES.map((name) => [name, tableWrittenTo(name)]));
  return Object.assign(Object.create(commonJsStorage), written);
}

/**
 * Finds a table by decorating a throw-away class and seeing which `Map` takes it as a key.
 * `Map.prototype.set` is replaced for that one synchronous call, in which no code of the app runs.
 */
function tableWrittenTo(name: TableName): Table {
  const probe = class {};
  const decorate = WRITERS[name]();
  const { set } = Map.prototype;
  const tables: Table[] = [];
  // oxlint-disable-next-line no-extend-native
  Map.prototype.set = function (key, value) {
    if (key === probe) tables.push(this);
    return set.call(this, key, value);
  };
  try {
    decorate(probe.prototype, 'field');
  } finally {
    // oxlint-disable-next-line no-extend-native
    Map.prototype.set = set;
  }
  const [table] = tables;
  if (!table?.get(probe)?.has('field')) throw unsupported(name);
  table.delete(probe);
  return table;
}

/** The storages that Node has loaded from files. A copy may be installed under any name. */
function installedStorages(): Storage[] {
  // Bundlers rewrite an imported `createRequire` to suit their own modules.
  const { cache } = process.getBuiltinModule('node:module').createRequire(process.execPath);
  return Object.keys(cache)
    .filter((file) => file.endsWith('storage.js'))
    .map((file) => Object(cache[file]?.exports))
    .filter((exported) => Object.hasOwn(exported, 'defaultMetadataStorage'))
    .map((exported) => exported.defaultMetadataStorage)
    .filter((storage) => typeof storage?.addExcludeMetadata === 'function');
}

function copyEntries(type: object | null, from: Table, to: Table): void {
  for (; type; type = Object.getPrototypeOf(type)) {
    for (const [property, entry] of from.get(type) ?? []) {
      const entries = to.get(type) ?? new Map();
      const present = entries.get(property);
      // Only `@Transform` keeps a list, since a property may have several.
      const merged = Array.isArray(entry) && present && [...new Set([...present, ...entry])];
      to.set(type, entries.set(property, merged || (present ?? entry)));
    }
  }
}

function tableOf(storage: Storage, name: TableName): Table {
  const table: unknown = Reflect.get(storage, name);
  if (typeof (table as Table | undefined)?.get !== 'function') throw unsupported(name);
  return table as Table;
}

function unsupported(member: string): Error {
  return new Error(
    `A copy of class-transformer has no usable "${member}" in its storage, so @Exclude() and ` +
      '@Type() cannot be read. Install class-transformer 0.5, and check with: npm ls class-transformer',
  );
}
