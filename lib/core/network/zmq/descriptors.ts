import { closeSync, openSync } from 'node:fs';
import { devNull } from 'node:os';

/**
 * Whether the process can open `count` more file descriptors at this moment. Node has no call that
 * says so, so this opens that many and closes them again.
 */
export function hasDescriptors(count: number): boolean {
  const opened: number[] = [];
  try {
    while (opened.length < count) opened.push(openSync(devNull, 'r'));
    return true;
  } catch (error) {
    // Any other error, such as a refusal by Node's permission model, says nothing about the limit.
    const { code } = error as { code?: string };
    return code !== 'EMFILE' && code !== 'ENFILE';
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}

/**
 * Throws unless `count` descriptors are free. Call it right before a step that libzmq cannot
 * abandon halfway: if descriptors run out in such a step, it hangs or aborts the process.
 */
export function requireDescriptors(count: number): void {
  if (hasDescriptors(count)) return;
  const message = `this process has fewer than ${count} file descriptors free (EMFILE); see "ulimit -n"`;
  throw Object.assign(new Error(message), { code: 'EMFILE' });
}
