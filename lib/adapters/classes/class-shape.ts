import type { TransformationType as Direction, TypeMetadata } from 'class-transformer';
import { TransformationType } from './transformer.js';
import { refuseReservedKey } from '../../core/message/limits.js';
import { decorationsOf, type Decorations } from './transformer-storage.js';

export type Class = new (...args: never[]) => object;
export type Fields = Record<string, unknown>;
type Transform = (value: unknown, owner: object) => unknown;

/** What class-transformer's decorators say about one property. */
export interface Field {
  readonly property: string;
  /** The key that it travels under: `@Expose({ name })`, or the property. */
  readonly key: string;
  readonly leaves: boolean;
  readonly arrives: boolean;
  readonly type: TypeMetadata | undefined;
  readonly onDeparture: Transform | undefined;
  readonly onArrival: Transform | undefined;
}

const { CLASS_TO_PLAIN, PLAIN_TO_CLASS } = TransformationType;
/** Keys come from payloads, so the cache of what they mean needs a bound. */
const MAX_CACHED_FIELDS = 1024;

/**
 * A class's class-transformer metadata, read once. The library's own walk is not used: it empties
 * `Map`s and typed arrays, runs `@Transform` in both directions, and is quadratic in the keys.
 */
export class ClassShape {
  readonly type: Class;
  /** Properties marked `@Expose()`: they exist even when the source lacks them, as getters do. */
  readonly exposed: readonly Field[];
  readonly #decorations: Decorations;
  readonly #fields = new Map<string, Field>();
  readonly #renamed: ReadonlyMap<string, Field>;
  readonly #readOnly = new Set<string>();
  #needsArguments = false;

  constructor(type: Class) {
    this.type = type;
    this.#decorations = decorationsOf(type);
    this.exposed = this.#decorations
      .getExposedMetadatas(type)
      .map(({ propertyName }) => this.ofProperty(propertyName!));
    this.#renamed = new Map(this.exposed.map((field) => [field.key, field]));
    let prototype: object | null = type.prototype;
    for (
      ;
      prototype && Object.getPrototypeOf(prototype);
      prototype = Object.getPrototypeOf(prototype)
    ) {
      for (const [name, { set }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
        if (!set) this.#readOnly.add(name);
      }
    }
  }

  ofProperty(property: string): Field {
    let field = this.#fields.get(property);
    if (!field) {
      field = this.#describe(property);
      if (this.#fields.size < MAX_CACHED_FIELDS) this.#fields.set(property, field);
    }
    return field;
  }

  ofKey(key: string): Field {
    return this.#renamed.get(key) ?? this.ofProperty(key);
  }

  /** An instance with its defaults; or a bare one, if the constructor cannot do without arguments. */
  construct(): Fields {
    if (!this.#needsArguments) {
      try {
        return new this.type() as Fields;
      } catch {
        this.#needsArguments = true;
      }
    }
    return Object.create(this.type.prototype);
  }

  /** Sets a property, unless that would hide a method or a getter. */
  assign(instance: Fields, property: string, value: unknown): void {
    refuseReservedKey(property);
    if (!this.#readOnly.has(property)) instance[property] = value;
  }

  #describe(property: string): Field {
    const { type } = this;
    const storage = this.#decorations;
    const passes = (direction: Direction): boolean =>
      !storage.getExcludedProperties(type, direction).includes(property) &&
      (storage.getStrategy(type) !== 'excludeAll' ||
        storage.getExposedProperties(type, direction).includes(property));
    const expose = storage.findExposeMetadata(type, property)?.options;
    // No groups are ever asked for, and class-transformer hides a grouped field then.
    const grouped = Boolean(expose?.groups?.length);
    return {
      property,
      key: expose?.name ?? property,
      leaves: !grouped && passes(CLASS_TO_PLAIN),
      arrives: !grouped && passes(PLAIN_TO_CLASS),
      type: storage.findTypeMetadata(type, property),
      onDeparture: this.#transform(property, CLASS_TO_PLAIN),
      onArrival: this.#transform(property, PLAIN_TO_CLASS),
    };
  }

  #transform(key: string, direction: Direction): Transform | undefined {
    const steps = this.#decorations
      .findTransformMetadatas(this.type, key, direction)
      .filter(({ options }) => !options?.groups?.length)
      .filter(({ options }) => direction === PLAIN_TO_CLASS || options?.toPlainOnly);
    if (steps.length === 0) return undefined;
    return (first, obj) =>
      steps.reduce(
        (value, { transformFn }) => transformFn({ value, key, obj, type: direction, options: {} }),
        first,
      );
  }
}

const shapes = new WeakMap<Class, ClassShape>();

export function shapeOf(type: Class): ClassShape {
  let shape = shapes.get(type);
  if (!shape) shapes.set(type, (shape = new ClassShape(type)));
  return shape;
}

/** The class that a field's `@Type` gives to `value`, one of the values that the field holds. */
export function declaredClass(type: TypeMetadata, value: unknown, owner: object): Class {
  const discriminator = type.options?.discriminator;
  const name = discriminator && (value as Fields)[discriminator.property];
  const subType = discriminator?.subTypes.find((candidate) => candidate.name === name);
  const help = { newObject: owner, object: owner, property: type.propertyName };
  return (subType?.value ?? type.typeFunction?.(help) ?? type.reflectedType) as Class;
}
