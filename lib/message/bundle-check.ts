import { readFileSync } from 'node:fs';
import { hidesStorage } from './transformer-storage.js';

const soundFiles = new Set<string>();

/**
 * Throws if the file that is calling `callee` is a bundle with a copy of class-transformer that this
 * package cannot reach. A field that the app excludes with that copy would be sent all the same, and
 * nothing but the bundle's text shows that the copy exists.
 */
export function refuseHiddenDecorators(callee: (...args: never[]) => unknown): void {
  const file = fileCalling(callee);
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

/** Call sites name the file that runs, where the text of a stack may name a source-mapped one. */
function fileCalling(callee: (...args: never[]) => unknown): string | undefined {
  const { prepareStackTrace, stackTraceLimit } = Error;
  const trace: { stack?: NodeJS.CallSite[] } = {};
  try {
    Error.prepareStackTrace = (_, sites) => sites;
    Error.stackTraceLimit = 1;
    Error.captureStackTrace(trace, callee);
    return trace.stack?.[0]?.getFileName() ?? undefined;
  } catch {
    // `Error` is read-only under `node --frozen-intrinsics`.
    return undefined;
  } finally {
    Reflect.set(Error, 'prepareStackTrace', prepareStackTrace);
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  }
}

function sourceOf(file: string): string {
  try {
    return readFileSync(file.startsWith('file:') ? new URL(file) : file, 'latin1');
  } catch {
    // Code from a REPL or from `eval` has a name, but no file.
    return '';
  }
}
