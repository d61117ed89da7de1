import { parseTree, printParseErrorCode, type Node, type ParseError } from 'jsonc-parser';

/** JSON, and where it came from, as errors name it. */
export interface JsonSource {
  readonly name: string;
  readonly text: string;
}

const PROBLEMS: Partial<Record<ReturnType<typeof printParseErrorCode>, string>> = {
  InvalidSymbol: 'not JSON; if it is a name or a string, put it in double quotes',
  EndOfFileExpected: 'more follows the first value',
  UnexpectedEndOfString: 'the string is not closed on its line',
};

/** Allows comments and trailing commas. Refuses what it could only read as another value. */
export function parseJson(source: JsonSource, { allowsBigint = false } = {}): unknown {
  const { text } = source;
  const errors: ParseError[] = [];
  const tree = parseTree(text, errors, { allowTrailingComma: true });
  const undecoded = text.search(/[\0\ufffd]/u);
  if (undecoded >= 0) throw problemAt(source, undecoded, 'not UTF-8 text; save it as UTF-8');
  if (errors[0]) {
    const name = printParseErrorCode(errors[0].error);
    const problem = PROBLEMS[name] ?? name.replace(/\B[A-Z]/g, ' $&').toLowerCase();
    throw problemAt(source, errors[0].offset, problem);
  }

  const valueOf = ({ type, value, offset, length, children = [] }: Node): unknown => {
    if (type === 'object') return Object.fromEntries(children.map(valueOf) as [string, unknown][]);
    if (type === 'array' || type === 'property') return children.map(valueOf);
    if (type !== 'number' || Number.isSafeInteger(value)) return value;
    const literal = text.slice(offset, offset + length);
    const isWhole = /^-?\d+$/.test(literal);
    if (isWhole && allowsBigint) return BigInt(literal);
    if (Number.isFinite(value) && (!isWhole || String(value) === literal)) return value;
    throw problemAt(source, offset, `it would arrive as ${value}; put it in quotes`);
  };
  return valueOf(tree!);
}

export function problemAt({ name, text }: JsonSource, offset: number, problem: string): Error {
  const lines = text.slice(0, offset).split(/\r\n?|\n/);
  const place = `line ${lines.length}, column ${lines.at(-1)!.length + 1}`;
  const [near] = text.slice(offset, offset + 24).split(/[\r\n]/);
  return new SyntaxError(`In ${name}, ${place}${near ? `, at \`${near}\`` : ''}: ${problem}.`);
}
