import { findNodeAtLocation } from 'jsonc-parser';
import { parseSettings, problemAt, type JsonSource } from '../runtime/json-input.js';
import { checkPolicy, PolicyError, type PolicyDocument } from './policy-document.js';

/** Reads the text of an access file. What it throws names the line. */
export function parsePolicy(source: JsonSource): PolicyDocument {
  const { value, tree } = parseSettings(source);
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
