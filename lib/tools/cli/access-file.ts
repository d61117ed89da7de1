import { open, realpath, rename, rm, stat, writeFile, type FileHandle } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { applyEdits, findNodeAtLocation, modify, parseTree, type JSONPath } from 'jsonc-parser';
import type { PolicyDocument } from '../../core/access/policy-document.js';
import { parsePolicy } from '../../core/access/policy-text.js';
import { readText } from '../../core/runtime/text-input.js';

/** A value to set in the access file, or one to add to a list there, or to take off it. */
export type Edit = { readonly path: JSONPath } & (
  { readonly set: unknown } | { readonly add: string } | { readonly remove: string }
);

const LOCK = { tries: 100, pauseMs: 50 };
const formattingOptions = { insertSpaces: true, tabSize: 2 };

export async function readPolicyFile(path: string): Promise<PolicyDocument> {
  return parsePolicy({ name: path, text: await readText(path, `the access file ${path}`) });
}

export async function createPolicyFile(
  path: string,
  mode: PolicyDocument['mode'],
  key: string,
): Promise<void> {
  const text = `// Who may do what in this network. It has only public keys, so it belongs in git.
// After an edit by hand, raise "serial". Each service may have "send", "handle", "hear", "relay" and "inspect".
{
  "serial": 1,
  "mode": "${mode}",
  "rendezvous": {
    "keys": ["${key}"]
  },
  "services": {}
}
`;
  await writeFile(path, text, { flag: 'wx' }).catch((cause: NodeJS.ErrnoException) => {
    const problem = cause.code === 'EEXIST' ? 'it is there already' : cause.message;
    throw new Error(`Cannot create ${path}: ${problem}.`, { cause });
  });
}

/**
 * Makes the edits that `plan` asks for, if any, and raises the serial. Comments stay. The new text is written
 * beside the file and then takes its place, which also keeps two commands from undoing each other's work.
 */
export async function editPolicyFile(
  path: string,
  plan: (document: PolicyDocument) => readonly Edit[],
): Promise<void> {
  await readPolicyFile(path);
  const real = await realpath(path);
  const draftPath = `${real}.lock`;
  const draft = await lock(draftPath);
  try {
    const before = await readText(real, `the access file ${path}`);
    const document = parsePolicy({ name: path, text: before });
    const edits = plan(document);
    const raise = { path: ['serial'], set: document.serial + 1 };
    const text = edits.length === 0 ? before : [...edits, raise].reduce(edited, before);
    parsePolicy({ name: path, text });
    await draft.chmod((await stat(real)).mode);
    await draft.writeFile(text);
    await draft.close();
    await rename(draftPath, real);
  } catch (error) {
    await draft.close();
    await rm(draftPath);
    throw error;
  }
}

async function lock(path: string): Promise<FileHandle> {
  for (let tries = 1; ; tries++) {
    try {
      return await open(path, 'wx');
    } catch (cause) {
      if ((cause as NodeJS.ErrnoException).code !== 'EEXIST') throw cause;
      if (tries === LOCK.tries)
        throw new Error(`Another command is changing the file. If none is, delete ${path}.`, {
          cause,
        });
      await sleep(LOCK.pauseMs);
    }
  }
}

/** An entry goes to the front of its list. At the end it would come between the last one and its comment. */
function edited(text: string, edit: Edit): string {
  const list = findNodeAtLocation(parseTree(text)!, edit.path);
  const set = (path: JSONPath, value: unknown): string =>
    applyEdits(text, modify(text, path, value, { formattingOptions, isArrayInsertion: true }));
  if ('set' in edit) return set(edit.path, edit.set);
  if ('add' in edit) return list ? set([...edit.path, 0], edit.add) : set(edit.path, [edit.add]);
  const { offset, length } = list!.children!.find(({ value }) => value.trim() === edit.remove)!;
  // The comma after it goes too, even from behind a comment.
  const rest = text
    .slice(offset + length)
    .replace(/^((?:\s|\/\/.*\r?\n|\/\*(?:(?!\*\/)[^])*\*\/)*),/, '$1');
  const before = text.slice(0, offset);
  return (/^\r?\n/.test(rest) ? before.replace(/\r?\n[ \t]*$/, '') : before) + rest;
}
