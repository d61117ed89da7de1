import 'reflect-metadata';
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { Exclude, Expose, Transform, Type } from 'class-transformer';
import { describe, expect, it } from 'vitest';

const require = createRequire(import.meta.url);

// If one of these fails after an upgrade, lib/adapters/classes/transformer-storage.ts has to follow.
describe("class-transformer's private storage", () => {
  const { defaultMetadataStorage: storage } = require('class-transformer/cjs/storage.js');

  it.each([
    ['_excludeMetadatas', Exclude()],
    ['_exposeMetadatas', Expose()],
    ['_transformMetadatas', Transform(() => 1)],
    ['_typeMetadatas', Type(() => Date)],
  ])('keeps %s as a Map by class and then by property', (table, decorate) => {
    class Decorated {}
    decorate(Decorated.prototype, 'field');
    expect([storage[table].get(Decorated).get('field')].flat()).toMatchObject([
      { target: Decorated, propertyName: 'field' },
    ]);
  });

  it.each([
    'addExcludeMetadata',
    'findExposeMetadata',
    'findTransformMetadatas',
    'findTypeMetadata',
    'getExcludedProperties',
    'getExposedMetadatas',
    'getExposedProperties',
    'getStrategy',
  ])('has the method %s', (method) => {
    expect(storage[method]).toBeTypeOf('function');
  });

  it.each(['cjs', 'esm5', 'esm2015'])('can be recognised in the text of its %s build', (build) => {
    const source = readFileSync(require.resolve(`class-transformer/${build}/MetadataStorage.js`));
    expect(String(source).split('this._excludeMetadatas = new Map')).toHaveLength(2);
  });
});
