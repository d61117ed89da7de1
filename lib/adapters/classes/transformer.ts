import * as exported from 'class-transformer';

// Under --disallow-code-generation-from-strings, Node 20 finds few of these by name. The default export has them all.
export const { Exclude, Expose, instanceToPlain, Transform, TransformationType, Type } = {
  ...(Reflect.get(exported, 'default') as object | undefined),
  ...exported,
};
