/** Where a function was called from. `file` is a path or a `file:` URL. */
export interface CallSite {
  readonly file: string;
  /** The line and the column. */
  readonly position: string;
}

/**
 * Where the running call of `callee` comes from. It names the file that runs, where the text of a
 * stack may name a source-mapped one.
 */
export function callSiteOf(callee: (...args: never[]) => unknown): CallSite | undefined {
  const { prepareStackTrace, stackTraceLimit } = Error;
  const trace: { stack?: NodeJS.CallSite[] } = {};
  try {
    Error.prepareStackTrace = (_, sites) => sites;
    Error.stackTraceLimit = 1;
    Error.captureStackTrace(trace, callee);
    const site = trace.stack?.[0];
    const file = site?.getFileName();
    if (!site || !file) return undefined;
    return { file, position: `${site.getLineNumber()}:${site.getColumnNumber()}` };
  } catch {
    // `Error` is read-only under `node --frozen-intrinsics`.
    return undefined;
  } finally {
    Reflect.set(Error, 'prepareStackTrace', prepareStackTrace);
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  }
}
