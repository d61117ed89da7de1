/*
 * A branch says which part of a flow a message stands for: a path of 0s and 1s from the whole, which
 * halves at each fork. A branch that ends without an answer says so. When the parts that have ended
 * make up the whole, the caller knows that no answer will come.
 */

/** A flow that has not forked. */
export const WHOLE = '';
/** The caller has its answer. The rest of the flow runs as if it were one-way. */
export const ANSWERED = '!';
/** Forked too often to keep track. Only its deadline can tell the caller that no answer will come. */
export const UNTRACKED = '?';

export const MAX_BRANCH_LENGTH = 256;

/** Divides a branch into `count` parts. */
export function fork(branch: string, count: number): string[] {
  if (count <= 1) return count === 1 ? [branch] : [];
  if (branch === ANSWERED) return Array.from({ length: count }, () => ANSWERED);
  if (branch === UNTRACKED || branch.length >= MAX_BRANCH_LENGTH) {
    return Array.from({ length: count }, () => UNTRACKED);
  }
  const half = count >> 1;
  return [...fork(`${branch}0`, half), ...fork(`${branch}1`, count - half)];
}

/** The parts of a branch that have ended. A step that ran twice may report one twice. */
export class EndedBranches {
  readonly #ended = new Set<string>();

  constructor(private readonly root: string) {}

  /** Returns whether all of the root has now ended. */
  add(branch: string): boolean {
    while (branch.length > this.root.length) {
      const parent = branch.slice(0, -1);
      if (!this.#ended.delete(parent + (branch.endsWith('0') ? '1' : '0'))) break;
      this.#ended.delete(branch);
      branch = parent;
    }
    this.#ended.add(branch);
    return branch === this.root;
  }
}
