import { parseTree, printParseErrorCode, type Node, type ParseError } from 'jsonc-parser';

/** JSON, and where it came from, as errors name it. */
export interface JsonSource {
  readonly name: string;
  readonly text: string;
  /** Whether its bytes are known to have been sound, so that a U+FFFD in it is meant. */
  readonly isVerified?: boolean;
}

const PROBLEMS: Partial<Record<ReturnType<typeof printParseErrorCode>, string>> = {
  InvalidSymbol: 'not JSON; if it is a name or a string, put it in double quotes',
  EndOfFileExpected: 'more follows the first value',
  UnexpectedEndOfString: 'the string is not closed on its line',
};

/** A number that a double may not hold. Some strings match too, and only take the slower way. */
const LONG_NUMBER = /(?:^|[:,[\s])-?(?:\d{16}\d*(?![\d.])|[\d.]+e\+?\d{3})/i;

/** Allows comments and trailing commas. Refuses what it could only read as another value. */
export function parseJson(source: JsonSource, { allowsBigint = false } = {}): unknown {
  const { text } = source;
  const undecoded = source.isVerified ? -1 : text.search(/[\0\ufffd]/u);
  if (undecoded >= 0) throw problemAt(source, undecoded, 'not UTF-8 text; save it as UTF-8');
  try {
    if (!LONG_NUMBER.test(text)) return JSON.parse(text);
  } catch {
    // It has a comment, or a mistake whose place the other parser can tell.
  }
  const errors: ParseError[] = [];
  const tree = parseTree(text, errors, { allowTrailingComma: true });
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

/** As `parseJson`, for a file that people edit and merge. */
export function parseSettings(source: JsonSource): { value: unknown; tree: Node } {
  const conflict = source.text.search(/^<{7}/m);
  if (conflict >= 0) throw problemAt(source, conflict, 'a merge has left a conflict here');
  const value = parseJson(source);
  const tree = parseTree(source.text, [], { allowTrailingComma: true })!;
  // After a careless merge, the second of two entries would silently replace the first.
  const twin = repeatedName(tree);
  if (twin) throw problemAt(source, twin.offset, `"${twin.value}" is here twice`);
  return { value, tree };
}

function repeatedName({ type, children = [] }: Node): Node | undefined {
  const names = type === 'object' ? children.map((property) => property.children![0]!) : [];
  const seen = new Set<string>();
  const twin = names.find(({ value }) => seen.size === seen.add(value.trim()).size);
  return twin ?? children.map(repeatedName).find((each) => each !== undefined);
}

export function problemAt({ name, text }: JsonSource, offset: number, problem: string): Error {
  const lines = text.slice(0, offset).split(/\r\n?|\n/);
  const place = `line ${lines.length}, column ${lines.at(-1)!.length + 1}`;
  const [near] = text.slice(offset, offset + 24).split(/[\r\n]/);
  return new SyntaxError(`In ${name}, ${place}${near ? `, at \`${near}\`` : ''}: ${problem}.`);
}
