import { readFileSync } from 'node:fs';
import { callSiteOf } from '../../core/runtime/call-site.js';
import { hidesStorage } from './transformer-storage.js';

const soundFiles = new Set<string>();

/**
 * Throws if the file that is calling `callee` is a bundle with a copy of class-transformer that this
 * package cannot reach. A field that the app excludes with that copy would be sent all the same, and
 * nothing but the bundle's text shows that the copy exists.
 */
export function refuseHiddenDecorators(callee: (...args: never[]) => unknown): void {
  const file = callSiteOf(callee)?.file;
  if (!file || soundFiles.has(file)) return;
  if (hidesStorage(sourceOf(file))) {
    throw new Error(
      `${file} bundles a copy of class-transformer that nestjs-kino cannot read, so @Exclude() and ` +
        '@Type() could be ignored. Keep one copy (see: npm ls class-transformer) and bundle ' +
        'nestjs-kino with it, or leave class-transformer out of the bundle.',
    );
  }
  soundFiles.add(file);
}

function sourceOf(file: string): string {
  try {
    return readFileSync(file.startsWith('file:') ? new URL(file) : file, 'latin1');
  } catch {
    // Code from a REPL or from `eval` has a name, but no file.
    return '';
  }
}
