import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync, existsSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import ts from 'typescript';
import { describe, expect, it } from 'vitest';

const root = fileURLToPath(new URL('../..', import.meta.url));
const pages = [
  'README.md',
  'CONTRIBUTING.md',
  ...readdirSync(join(root, 'docs')).map((name) => `docs/${name}`),
]
  .filter((path) => path.endsWith('.md'))
  .map((path) => ({ path, text: readFileSync(join(root, path), 'utf8') }));

/** A page's code as one module, with each line where it is on the page. */
function codeOf(text: string) {
  let code = '';
  let end = 0;
  for (const match of text.matchAll(/^( *)```ts$(.*?)^\1```$|<!-- ts\s(.*?)-->/gms)) {
    const body = match[2] ?? match[3];
    const start = match.index + match[0].indexOf(body);
    code += text.slice(end, start).replace(/[^\n]/g, '') + body;
    end = start + body.length;
  }
  return code;
}

function anchorsOf(text: string) {
  return Array.from(text.matchAll(/^#+ (.*)$/gm), ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

describe('the documentation', () => {
  it('has only code that compiles against the built package', () => {
    const folder = join(root, 'build/docs');
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(folder, { recursive: true });
    const files = pages.flatMap(({ path, text }) => {
      const file = join(folder, `${basename(path)}.ts`);
      const code = codeOf(text);
      writeFileSync(file, `${code}\nexport {};\n`);
      return code ? file : [];
    });
    const { config } = ts.readConfigFile(join(root, 'tsconfig.json'), ts.sys.readFile);
    const { options } = ts.convertCompilerOptionsFromJson(config.compilerOptions, root);
    const problems = ts
      .getPreEmitDiagnostics(ts.createProgram(files, options))
      .map(({ file, start, messageText }) => {
        const line = file && file.getLineAndCharacterOfPosition(start!).line + 1;
        return `${basename(file?.fileName ?? '', '.ts')}:${line} ${ts.flattenDiagnosticMessageText(messageText, ' ')}`;
      });
    expect(files.map((file) => basename(file))).toEqual(
      expect.arrayContaining(['README.md.ts', 'guide.md.ts']),
    );
    expect(problems).toEqual([]);
  }, 120_000);

  it.each(pages)('has no broken link in $path', ({ path, text }) => {
    const prose = text.replace(/^```.*?^```$/gms, '');
    const links = Array.from(prose.matchAll(/\]\((?!https?:)([^)]+)\)/g), ([, link]) => link);
    const broken = links.filter((link) => {
      const [file, anchor] = link.split('#');
      const target = join(root, file ? join(dirname(path), file) : path);
      return (
        !existsSync(target) || (anchor && !anchorsOf(readFileSync(target, 'utf8')).includes(anchor))
      );
    });
    expect(broken).toEqual([]);
  });

  it('mentions everything that the package exports', () => {
    const all = pages.map(({ text }) => text).join();
    const { exports } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
    const entries = Object.values<any>(exports).flatMap((entry) =>
      entry.import ? join(root, entry.import.types) : [],
    );
    const program = ts.createProgram(entries, { noResolve: true, noLib: true, types: [] });
    const checker = program.getTypeChecker();
    const names = entries.flatMap((entry) =>
      checker
        .getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(entry)!)!)
        .map(({ name }) => name),
    );
    expect(names).toContain('ClientKino');
    expect(names.filter((name) => !new RegExp(`\\b${name}\\b`).test(all))).toEqual([]);
  });
});
