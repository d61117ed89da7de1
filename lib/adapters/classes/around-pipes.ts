import { types } from 'node:util';
import type { TypeMetadata } from 'class-transformer';
import { refuseReservedKey } from '../../core/message/limits.js';
import { declaredClass, shapeOf, type Class, type Field, type Fields } from './class-shape.js';
import { isRecord, notAnObject, revive } from './revive.js';

/*
 * A `ValidationPipe` runs class-transformer, which cannot read a `Map`, empties `Set`s and typed
 * arrays, and deletes discriminators from its input. A `PipePlan` goes before Nest's pipes and
 * `reviveAfterPipes` after them, so that a handler gets the same message with any pipe as with none.
 */

/** What must be done to a decoded message before pipes get it. */
export class PipePlan {
  /** Whether the plan or a pipe will change the data, so that it is no longer the original. */
  isAtRisk = false;
  #swaps: (() => void)[] | undefined;

  /** Throws if the data cannot be a `type`. It changes nothing, since guards have yet to see the data. */
  constructor(type: Class, data: unknown) {
    this.#survey(type, data);
  }

  /** Turns each `Map` of `@Type`d values into an array, which a pipe can validate. */
  apply(): void {
    this.#swaps?.forEach((swap) => swap());
  }

  #survey(type: Class, data: unknown): void {
    if (!isRecord(data)) throw notAnObject(type);
    const shape = shapeOf(type);
    for (const key of Object.keys(data)) {
      refuseReservedKey(key);
      const declared = shape.ofKey(key).type;
      if (declared) this.#surveyField(data, key, declared, data);
      if (declared?.options?.discriminator) this.isAtRisk = true;
    }
  }

  /** Looks at `holder[key]`: a field that has a `@Type`, or an item at any depth of such a field. */
  #surveyField(holder: object, key: string | number, declared: TypeMetadata, owner: object): void {
    const value: unknown = Reflect.get(holder, key);
    if (isRecord(value)) {
      const type = declaredClass(declared, value, owner);
      if (type && type !== Object) this.#survey(type, value);
    } else if (isCollection(value)) {
      const items = itemsOf(value);
      if (types.isMap(value)) {
        this.isAtRisk = true;
        (this.#swaps ??= []).push(() => Reflect.set(holder, key, items));
      }
      for (const index of items.keys()) this.#surveyField(items, index, declared, owner);
    }
  }
}

/** The instance for a handler, given what the pipes made of the decoded `original`. */
export function reviveAfterPipes(type: Class, piped: unknown, original: unknown): object {
  const isBuilt = piped instanceof type;
  if (piped !== original) new Repair(isBuilt).object(piped, original, type);
  return isBuilt ? piped : revive(type, piped);
}

function isCollection(value: unknown): boolean {
  return Array.isArray(value) || types.isMap(value) || types.isSet(value);
}

function itemsOf(value: unknown): unknown[] {
  if (Array.isArray(value)) return value;
  return types.isMap(value) || types.isSet(value) ? [...value.values()] : [value];
}

/** Puts back into what the pipes returned all that they damaged. What they removed stays out. */
class Repair {
  /** Whether a pipe has built the instance, and so has run each `@Transform`. */
  constructor(private readonly isBuilt: boolean) {}

  object(piped: unknown, original: unknown, type: Class | undefined): void {
    if (typeof piped !== 'object' || piped === null) return;
    const target = piped as Fields;
    const shape = type && shapeOf(type);
    for (const [key, before] of Object.entries(original as object)) {
      const field = shape?.ofKey(key);
      const name = this.isBuilt && field ? field.property : key;
      if (Object.hasOwn(target, name))
        target[name] = this.#field(target[name], before, field, original as object);
    }
  }

  #field(after: unknown, before: unknown, field: Field | undefined, owner: object): unknown {
    // A pipe that made an instance and then plain data of it, as `whitelist` without `transform`
    // does, has run the transforms both ways. They start over from the original, and so count once.
    if (!this.isBuilt && (field?.onArrival || field?.onDeparture)) return before;
    if (field?.onArrival) return after;
    if (ArrayBuffer.isView(before) || types.isArrayBuffer(before)) return before;
    if (field?.type) return this.#typed(after, before, field.type, owner);
    if (types.isMap(before) || types.isSet(before)) return before;
    if (isRecord(before) || Array.isArray(before)) this.object(after, before, undefined);
    return after;
  }

  #typed(after: unknown, before: unknown, type: TypeMetadata, owner: object): unknown {
    const items = itemsOf(after);
    const discriminator = type.options?.discriminator?.property;
    for (const [index, original] of itemsOf(before).entries()) {
      const item = items[index];
      if (isCollection(original) && isCollection(item))
        items[index] = this.#typed(item, original, type, owner);
      if (!isRecord(original) || typeof item !== 'object' || item === null) continue;
      if (discriminator && !this.isBuilt) (item as Fields)[discriminator] = original[discriminator];
      this.object(item, original, declaredClass(type, original, owner));
    }
    if (types.isMap(before))
      return new Map(Array.from(before.keys(), (key, index) => [key, items[index]]));
    return types.isSet(before) ? new Set(items) : after;
  }
}
