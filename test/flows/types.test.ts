import { fileURLToPath } from 'node:url';
import ts from 'typescript';
import { expect, it } from 'vitest';

const pathOf = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));

it.each(['type-claims.ts', 'reply-claims.ts'])(
  'compiles what the types allow, and refuses what they forbid, in %s',
  (name) => {
    const claims = pathOf(name);
    const program = ts.createProgram([claims], {
      target: ts.ScriptTarget.ES2023,
      module: ts.ModuleKind.NodeNext,
      types: ['node'],
      strict: true,
      experimentalDecorators: true,
      skipLibCheck: true,
      noEmit: true,
      paths: { 'nestjs-kino': [pathOf('../../lib/index.ts')] },
    });
    const file = program.getSourceFile(claims)!;
    const problems = [
      ...program.getSyntacticDiagnostics(file),
      ...program.getSemanticDiagnostics(file),
    ];

    expect(
      problems.map(({ start, messageText }) => {
        const line = file.getLineAndCharacterOfPosition(start!).line + 1;
        return `${line}: ${ts.flattenDiagnosticMessageText(messageText, '\n')}`;
      }),
    ).toEqual([]);
  },
  60_000,
);
