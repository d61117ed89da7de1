import { findNodeAtLocation, parseTree, type Node } from 'jsonc-parser';
import { parseJson, problemAt, type JsonSource } from '../runtime/json-input.js';
import { checkPolicy, PolicyError, type PolicyDocument } from './policy-document.js';

/** Reads the text of an access file. What it throws names the line. */
export function parsePolicy(source: JsonSource): PolicyDocument {
  const conflict = source.text.search(/^<{7}/m);
  if (conflict >= 0) throw problemAt(source, conflict, 'a merge has left a conflict here');
  const value = parseJson(source);
  const tree = parseTree(source.text, [], { allowTrailingComma: true })!;
  // After a careless merge, the second of two entries would silently replace the first.
  const twin = repeatedName(tree);
  if (twin) throw problemAt(source, twin.offset, `"${twin.value}" is here twice`);
  try {
    return checkPolicy(value);
  } catch (error) {
    if (!(error instanceof PolicyError)) throw error;
    const path = [...error.path];
    while (!findNodeAtLocation(tree, path)) path.pop();
    const node = findNodeAtLocation(tree, path)!;
    const { offset } = node.parent?.type === 'property' ? node.parent : node;
    throw problemAt(source, offset, error.message.replace(/\.$/, ''));
  }
}

function repeatedName({ type, children = [] }: Node): Node | undefined {
  const names = type === 'object' ? children.map((property) => property.children![0]!) : [];
  const seen = new Set<string>();
  const twin = names.find(({ value }) => seen.size === seen.add(value.trim()).size);
  return twin ?? children.map(repeatedName).find((each) => each !== undefined);
}
