import { fileURLToPath } from 'node:url';
import ts from 'typescript';
import { expect, it } from 'vitest';

const pathOf = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));

/** The compiler's complaints about a file of this folder, after `edit` has changed its text. */
function problemsOf(name: string, edit = (text: string) => text) {
  const claims = pathOf(name);
  const options = {
    target: ts.ScriptTarget.ES2023,
    module: ts.ModuleKind.NodeNext,
    types: ['node'],
    strict: true,
    experimentalDecorators: true,
    skipLibCheck: true,
    noEmit: true,
    noErrorTruncation: true,
    paths: { 'nestjs-kino': [pathOf('../../../../../lib/index.ts')] },
  };
  const host = ts.createCompilerHost(options);
  host.readFile = (path) =>
    path === claims ? edit(ts.sys.readFile(path)!) : ts.sys.readFile(path);
  const program = ts.createProgram([claims], options, host);
  const file = program.getSourceFile(claims)!;
  return [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)].map(
    ({ start, messageText }) => {
      const line = file.getLineAndCharacterOfPosition(start!).line + 1;
      return `${line}: ${ts.flattenDiagnosticMessageText(messageText, '\n')}`;
    },
  );
}

it.each(['type-claims.ts', 'reply-claims.ts', 'create-claims.ts'])(
  'compiles what the types allow, and refuses what they forbid, in %s',
  (name) => expect(problemsOf(name)).toEqual([]),
  60_000,
);

it('names the fields that create would send and the class does not declare', () => {
  const problems = problemsOf('create-claims.ts', (text) =>
    text.replaceAll('@ts-expect-error', ''),
  );
  for (const path of ['cardToken', 'buyer.password', 'lines.cost', 'children.secret'])
    expect(problems.join()).toContain(`the class does not declare': "${path}"`);
}, 60_000);
