import { inspect } from 'node:util';
import { ValidationPipe } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { Exclude, Expose, Transform, Type } from 'class-transformer';
import { Allow, IsInt, IsOptional, ValidateNested } from 'class-validator';
import { create, KinoMessage, type MessageClass } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { useCluster } from '../../../support/cluster.js';
import { handling } from '../../../support/handlers.js';
import { handles } from '../../../support/scripted.js';
import { failureOf } from '../../../support/waiting.js';

const mark = ({ value }: { value: string }) => `${value}!`;

class Product {
  @Allow() sku = 'tea';
}

class Line {
  @IsInt() count = 1;
  @ValidateNested() @Type(() => Product) product = new Product();

  get label() {
    return `${this.count} ${this.product.sku}`;
  }
}

const lineOf = (count: number) => Object.assign(new Line(), { count });

@KinoMessage('classes.order')
class Order {
  @ValidateNested() @Type(() => Line) lines!: Line[];
  @Allow() @Type(() => Date) at?: Date;
  @IsOptional() @ValidateNested() @Type(() => Line) gift?: Line | null;
}

@KinoMessage('classes.collections')
class Collections {
  @ValidateNested() @Type(() => Line) byName!: Map<string, Line>;
  @ValidateNested() @Type(() => Line) unique!: Set<Line>;
}

@KinoMessage('classes.grid')
class Grid {
  @ValidateNested() @Type(() => Line) rows!: Line[][];
}

class Attachment {
  @Allow() content: unknown;
}

@KinoMessage('classes.upload')
class Upload {
  @Allow() content: unknown;
  @ValidateNested() @Type(() => Attachment) attachments!: Attachment[];
}

@KinoMessage('classes.declared')
class Declared {
  @Allow() scores!: Map<string, number>;
  @Allow() tags!: Set<string>;
  @Allow() samples!: Float32Array;
  @Allow() file!: Buffer;
  @Allow() total!: bigint;
  @Allow() at!: Date;
}

@KinoMessage('classes.archive')
class Archive {
  @ValidateNested() @Type(() => Attachment) byName!: Map<string, Attachment>;
}

@KinoMessage('classes.shelves')
class Shelves {
  @ValidateNested() @Type(() => Archive) rows!: Archive[][];
  @ValidateNested() @Type(() => Attachment) indexes!: Map<string, Attachment>[];
}

class Note {
  @Allow() @Transform(mark) text = 'note';
}

@KinoMessage('classes.notes')
class Notes {
  @Allow() @Transform(mark) arriving = 'a';
  @Allow() @Transform(mark, { toClassOnly: true }) onlyArriving = 'b';
  @ValidateNested() @Type(() => Note) notes = [new Note()];
}

@KinoMessage('classes.notes-by-name')
class NotesByName {
  @ValidateNested() @Type(() => Note) notes = new Map([['first', new Note()]]);
}

@KinoMessage('classes.departing')
class Departing {
  @Allow() @Transform(mark, { toPlainOnly: true }) text = 'c';
}

@KinoMessage('classes.renamed')
class Renamed {
  @Allow() @Expose({ name: 'user_name' }) userName!: string;
}

class Cat {
  @Allow() lives = 9;
}

class Dog {
  @Allow() tricks = 2;
}

const subTypes = [
  { name: 'cat', value: Cat },
  { name: 'dog', value: Dog },
];

@KinoMessage('classes.pets')
class Pets {
  @ValidateNested()
  @Type(() => Object, { discriminator: { property: 'kind', subTypes } })
  pets!: (Cat | Dog)[];
}

@KinoMessage('classes.constructed')
class Constructed {
  @Allow() readonly id: string;

  constructor(id: string) {
    this.id = id;
  }
}

class Account {
  @Allow() name = 'ada';
  @Allow() @Exclude() password?: string;
}

@KinoMessage('classes.login')
class Login {
  @Allow() @Exclude() token?: string;
  @ValidateNested() @Type(() => Account) account!: Account;
}

const PIPES = {
  'no pipe': undefined,
  'a default ValidationPipe': {},
  transform: { transform: true },
  whitelist: { whitelist: true },
  'whitelist and transform': { whitelist: true, transform: true },
};

const cluster = useCluster('memory', { newestFirst: true });

describe.each(Object.entries(PIPES))('with %s, a handler gets', (_pipe, options) => {
  const exceptionFactory = (errors: { property: string }[]) =>
    new RpcException({ invalid: errors.map(({ property }) => property) });

  /** What a handler on another node is given for `message`. */
  async function arrivalOf<T extends object>(message: T) {
    let received: T | undefined;
    await cluster.app('receiver', {
      controllers: [handling(message.constructor as MessageClass<T>, (m) => void (received = m))],
      configure: (app) =>
        options && app.useGlobalPipes(new ValidationPipe({ ...options, exceptionFactory })),
    });
    await (await cluster.client()).request(message);
    return received!;
  }

  const builtIns = () => ({
    map: new Map<unknown, unknown>([[1, { at: new Date(0) }]]),
    set: new Set(['a', 'b']),
    list: [Uint8Array.of(1, 2), Float64Array.of(0.5), Buffer.of(3), 10n ** 20n, new Date(1)],
  });

  it.each([
    [
      'nested classes at any depth',
      create(Order, { lines: [lineOf(1), lineOf(2)], at: new Date(5), gift: null }),
    ],
    [
      'classes inside a Map and a Set',
      create(Collections, { byName: new Map([['a', lineOf(3)]]), unique: new Set([lineOf(4)]) }),
    ],
    ['classes inside nested arrays', create(Grid, { rows: [[lineOf(1)], [lineOf(2)]] })],
    ['the subclass that a discriminator picks', create(Pets, { pets: [new Dog(), new Cat()] })],
    ['a field that travels under another name', create(Renamed, { userName: 'ada' })],
    ['a class whose constructor has parameters', new Constructed('id-1')],
    [
      'fields declared as Map, Set, typed array, Buffer, bigint and Date',
      create(Declared, {
        scores: new Map([['a', 1]]),
        tags: new Set(['x']),
        samples: Float32Array.of(1.5),
        file: Buffer.of(1),
        total: 1n,
        at: new Date(0),
      }),
    ],
    [
      'such values in untyped fields, at any depth',
      create(Upload, {
        content: builtIns(),
        attachments: [create(Attachment, { content: builtIns() })],
      }),
    ],
    [
      'such values in the classes inside a Map',
      create(Archive, { byName: new Map([['a', create(Attachment, { content: builtIns() })]]) }),
    ],
    [
      'such values in collections within collections',
      create(Shelves, {
        rows: [
          [
            create(Archive, {
              byName: new Map([['a', create(Attachment, { content: builtIns() })]]),
            }),
          ],
        ],
        indexes: [new Map([['b', create(Attachment, { content: builtIns() })]])],
      }),
    ],
  ])('%s', async (_, message) => {
    expect(await arrivalOf(message)).toStrictEqual(message);
  });

  // A ValidationPipe drops such keys, as it does everywhere in Nest.
  it.skipIf(options)('keys that are named like members of Object, in their order', async () => {
    const words = { a: 1, constructor: 3, prototype: 2, toString: 4, 'valueOf\u2060': 5, z: 6 };
    const hostile = { constructor: { prototype: { isAdmin: true } } };
    const content = { words, more: [hostile, new Set([words]), new Map([[1, words]])] };
    const message = create(Upload, { content, attachments: [create(Attachment, { content })] });
    const received = await arrivalOf(message);
    const text = (value: unknown) => inspect(value, { depth: null });
    expect(text(received)).toBe(text(message));
    expect({}).not.toHaveProperty('isAdmin');
  });

  it('instances in place of the plain objects that the sender used', async () => {
    const lines = [{ count: 2, product: { sku: 'jam' } }] as Line[];
    expect((await arrivalOf(create(Order, { lines }))).lines[0]!.label).toBe('2 jam');
  });

  it('fields that @Transform has changed once', async () => {
    const sent = new Notes();
    expect(await arrivalOf(sent)).toEqual({
      arriving: 'a!',
      onlyArriving: 'b!',
      notes: [{ text: 'note!' }],
    });
    expect(sent).toEqual(new Notes());
  });

  it('fields inside a Map that @Transform has changed once', async () => {
    expect((await arrivalOf(new NotesByName())).notes.get('first')?.text).toBe('note!');
  });

  it('a field that a toPlainOnly @Transform has changed once', async () => {
    expect((await arrivalOf(new Departing())).text).toBe('c!');
  });

  it('no excluded field', async () => {
    const account = create(Account, { name: 'bob', password: 'private' });
    expect(await arrivalOf(create(Login, { token: 'private', account }))).toStrictEqual(
      create(Login, { account: create(Account, { name: 'bob' }) }),
    );
  });

  const strips = options && 'whitelist' in options;

  it(`${strips ? 'no' : 'every'} undeclared field`, async () => {
    const extra = { extra: new Map([[1, 2]]) };
    const order = (more: object) =>
      Object.assign(create(Order, { lines: [Object.assign(lineOf(1), more)] }), more);
    expect(await arrivalOf(order(extra))).toStrictEqual(order(strips ? {} : extra));
  });

  if (!options) return;

  it.each([
    ['an array', create(Order, { lines: [lineOf(1.5)] }), 'lines'],
    ['a Set', create(Collections, { byName: new Map(), unique: new Set([lineOf(1.5)]) }), 'unique'],
    [
      'a Map',
      create(Collections, { byName: new Map([['a', lineOf(1.5)]]), unique: new Set<Line>() }),
      'byName',
    ],
  ])('nothing that is invalid inside %s', async (_, message, property) => {
    expect(await failureOf(arrivalOf(message))).toMatchObject({
      code: 'HANDLER_FAILED',
      details: { invalid: [property] },
    });
  });
});

it('shows a guard the data that its handler gets', async () => {
  const seen: any[] = [];
  const guard = {
    canActivate: (host: any) => seen.push(structuredClone(host.switchToRpc().getData())) > 0,
  };
  const { hub } = await cluster.app('receiver', {
    controllers: [handles(Upload, () => {}, { guard }), handles(Collections, () => {}, { guard })],
    configure: (app) => app.useGlobalPipes(new ValidationPipe()),
  });
  const content = { prototype: true, constructor: 1 };
  await hub.request(create(Upload, { content, attachments: [] }));
  await hub.request(
    create(Collections, { byName: new Map([['a', lineOf(3)]]), unique: new Set<Line>() }),
  );
  expect(Object.entries(seen[0].content)).toEqual(Object.entries(content));
  expect(seen[1].byName.get('a')).toMatchObject({ count: 3 });
});
