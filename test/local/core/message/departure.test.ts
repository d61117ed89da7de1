import { inspect } from 'node:util';
import { deserialize, serialize } from 'node:v8';
import { Exclude, Expose, Transform, Type } from 'class-transformer';
import { ActorResult, create, KinoMessage } from 'nestjs-kino';
import { describe, expect, it } from 'vitest';
import { flatten } from '../../../../lib/adapters/classes/flatten.js';
import { plainCopy } from '../../../../lib/core/message/plain-copy.js';
import { closeLater } from '../../../support/closing.js';
import { startApp } from '../../../support/cluster.js';
import { handling } from '../../../support/handlers.js';
import { failureOf } from '../../../support/waiting.js';
import { Parcel, parcelOf } from './parcel.js';

class User {
  name = 'ada';
  @Exclude() password? = 'private';
}

class Admin extends User {}

class Session {
  @Exclude({ toPlainOnly: true }) token = 'private';
  @Exclude() key = 'private';

  toJSON() {
    return { ...this, name: 'ada' };
  }
}

@Exclude()
class Profile {
  @Expose() name = 'ada';
  diary = 'private';
}

@KinoMessage('departure.team')
class Team {
  @Exclude() budget? = 'private';
  @Type(() => User) members!: User[] | Map<string, User>;
}

@KinoMessage('departure.stamped')
class Stamped {
  @Transform(({ value }) => `${value} left`, { toPlainOnly: true }) departure = 'it';
  @Transform(({ value }) => `${value} came`) arrival = 'it';
  @Type(() => User) owner = new User();
}

/** An app whose codec notes every value that it is given to encode. */
async function startTapped(...controllers: ReturnType<typeof handling>[]) {
  const encoded: unknown[] = [];
  const encode = (value: unknown) => (encoded.push(value), serialize(value));
  const options = { codec: { name: 'tap', encode, decode: deserialize } };
  const { hub } = closeLater(await startApp({ controllers, options }));
  return { hub, encoded, wire: () => inspect(encoded, { depth: null }) };
}

describe('an excluded field never leaves', () => {
  const plainUser = { name: 'ada', password: 'private' };

  it.each([
    ['a nested class', parcelOf(new User())],
    ['a subclass', parcelOf(new Admin())],
    ['a class deep inside plain data', parcelOf({ a: [{ b: [new User()] }] })],
    ['the values of a Map', parcelOf(new Map([[1, new User()]]))],
    ['the keys of a Map', parcelOf(new Map([[new User(), 1]]))],
    ['a Set', parcelOf(new Set([new User()]))],
    ['what its own toJSON returns', parcelOf(new Session())],
    ['what the toJSON of another object returns', parcelOf({ toJSON: () => [new User()] })],
    ['a class that excludes all it does not expose', parcelOf(new Profile())],
    ['plain objects that @Type describes', create(Team, { members: [plainUser] })],
    [
      'plain objects in a Map that @Type describes',
      create(Team, { members: new Map([['a', plainUser]]) }),
    ],
  ])('%s', async (_, message) => {
    const { hub, wire } = await startTapped(
      handling(Parcel, () => {}),
      handling(Team, () => {}),
    );
    await hub.request(message);
    expect(wire()).toContain('ada');
    expect(wire()).not.toContain('private');
  });

  it.each([
    ['a reply', () => create(Team, { members: [new User()] })],
    ['a reply that is no message', () => ({ users: [new User()] })],
    ['the next step of a flow', () => ActorResult.of(create(Team, { members: [new User()] }))],
  ])('%s', async (_, handle) => {
    const { hub, wire } = await startTapped(
      handling(Parcel, handle),
      handling(Team, () => {}),
    );
    await hub.request(new Parcel());
    expect(wire()).toContain('ada');
    expect(wire()).not.toContain('private');
  });
});

describe('@Transform', () => {
  it('runs on departure if it is toPlainOnly, and else on arrival', async () => {
    const { hub, encoded } = await startTapped(handling(Stamped, ({ arrival }) => arrival));
    expect(await hub.request(new Stamped())).toBe('it came');
    expect(encoded[0]).toEqual({ departure: 'it left', arrival: 'it', owner: { name: 'ada' } });
  });

  it.each([{ expect: Stamped }, {}] as object[])(
    'runs once on a reply to a request with %o',
    async (options) => {
      const { hub } = await startTapped(handling(Parcel, () => new Stamped()));
      expect(await hub.request(new Parcel(), options)).toStrictEqual(
        create(Stamped, { departure: 'it left', arrival: 'it came', owner: new User() }),
      );
    },
  );

  it('fails the one call on which it throws, on either side', async () => {
    const picky = ({ value }: { value: string }) => value.toUpperCase();
    @KinoMessage('departure.picky')
    class Picky {
      @Transform(picky, { toPlainOnly: true }) leaving: unknown = 'a';
      @Transform(picky) arriving: unknown = 'b';
    }
    const { hub } = await startTapped(handling(Picky, (m) => `${m.leaving}${m.arriving}`));
    const sending = (fields: object) => hub.request(Object.assign(new Picky(), fields));
    expect((await failureOf(sending({ leaving: 1 }))).code).toBe('BAD_MESSAGE');
    expect((await failureOf(sending({ arriving: 1 }))).code).toMatch(/BAD_MESSAGE|HANDLER_FAILED/);
    expect(await sending({})).toBe('AB');
  });
});

it('lets no field of a payload hide a method or a getter of its class', async () => {
  @KinoMessage('departure.guarded')
  class Sent {
    isAdmin = true;
    describe = 'a string';
  }
  @KinoMessage('departure.guarded')
  class Received {
    get isAdmin() {
      return false;
    }

    describe() {
      return 'a method';
    }
  }
  const { hub } = await startTapped(handling(Received, (m) => [m.isAdmin, m.describe()]));
  expect(await hub.request(new Sent())).toEqual([false, 'a method']);
});

describe('create', () => {
  @KinoMessage('user.created')
  class UserCreated {
    id!: number;
  }

  it('leaves out what the class of its source excludes', () => {
    class Entity {
      id = 1;
      @Exclude() passwordHash = 'private';
    }
    expect({ ...create(UserCreated, new Entity()) }).toEqual({ id: 1 });
  });

  it.each(['__proto__', 'constructor'])('refuses the key %s as BAD_MESSAGE', (key) => {
    expect(() => create(UserCreated, JSON.parse(`{"${key}":{}}`))).toThrow(
      expect.objectContaining({ code: 'BAD_MESSAGE', mayHaveRun: false }),
    );
  });
});

it("gives a typed message's toJSON its key, as JSON does", () => {
  const named = { toJSON: (key: string) => `at ${key}` };
  const value = { a: named, list: [0, named] };
  expect(plainCopy(value, flatten)).toEqual(JSON.parse(JSON.stringify(value)));
});

it('leaves out an excluded field of what a toJSON returns, and of a stranger in a typed field', () => {
  class Login {
    name = 'ada';
    @Exclude() password = 'hunter2';
  }
  class Entity {
    name = 'ada';
    password = 'hunter2';
  }
  class Holder {
    @Type(() => Login) login: unknown;
  }
  const holding = (login: unknown) => Object.assign(new Holder(), { login });
  const values = [
    { toJSON: () => new Login() },
    Object.assign(new Entity(), { toJSON: () => new Login() }),
    holding(new Entity()),
    holding([new Entity(), new Entity()]),
    holding({ toJSON: () => [{ ...new Login() }] }),
  ];
  const name = { name: 'ada' };
  expect(plainCopy(values, flatten)).toEqual([
    name,
    name,
    { login: name },
    { login: [name, name] },
    { login: [name] },
  ]);
});
