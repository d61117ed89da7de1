import { onTestFinished } from 'vitest';

/** Closes `resource` when the current test ends, the latest one first. */
export function closeLater<T extends { close(): unknown }>(resource: T) {
  onTestFinished(async () => void (await resource.close()));
  return resource;
}
