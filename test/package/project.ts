import { exec, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cp, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { pathToFileURL } from 'node:url';
import { onTestFinished } from 'vitest';

const checkout = join(import.meta.dirname, '../..');

/** What a user's shell has: nothing that npm or vitest set up for this checkout. */
const env = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(npm_config_local_prefix$|npm_package|VITEST|NODE_ENV$|NODE_PATH$)/.test(name),
    ),
  ),
  npm_config_prefer_offline: 'true',
};

/** A folder outside the checkout, and a shell in it. */
export class Project {
  constructor(readonly path: string) {}

  /** Resolves to what the command printed. Rejects, with all its output, unless it exits 0. */
  run(command: string): Promise<{ stdout: string; stderr: string }> {
    return new Promise((resolve, reject) => {
      exec(command, { cwd: this.path, env }, (error, stdout, stderr) => {
        if (error) reject(new Error(`${error.message}\n${stdout}`));
        else resolve({ stdout, stderr });
      });
    });
  }

  /** Resolves to the first line of a command that then runs until the test ends. */
  async serve(command: string): Promise<string> {
    const child = spawn(command, { cwd: this.path, env, shell: true, detached: true });
    child.stderr.pipe(process.stderr);
    const closed = once(child, 'close');
    onTestFinished(async () => {
      if (child.exitCode === null) process.kill(-child.pid!, 'SIGINT');
      await closed;
    });
    for await (const line of createInterface(child.stdout)) return line;
    throw new Error(`${command} printed nothing`);
  }
}

/** A git repository of the checkout as it is now, uncommitted changes included. */
export async function snapshot(path: string) {
  const ignored = new Set(
    ['.git', 'node_modules', 'dist', 'build'].map((name) => join(checkout, name)),
  );
  await cp(checkout, path, { recursive: true, filter: (source) => !ignored.has(source) });
  const repository = new Project(path);
  const settings = '-c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false';
  await repository.run(`git init && git add . && git ${settings} commit --no-verify -m Snapshot`);

  return {
    gitUrl: `git+${pathToFileURL(path)}`,
    /** Packs over a dist/ that holds `staleFile`, as if from a source file since deleted. */
    async pack(staleFile: string) {
      await symlink(join(checkout, 'node_modules'), join(path, 'node_modules'), 'junction');
      await cp(join(checkout, 'dist'), join(path, 'dist'), { recursive: true });
      await cp(join(checkout, 'build/dist.sha256'), join(path, 'build/dist.sha256'));
      await writeFile(join(path, staleFile), '');
      const { stdout } = await repository.run('npm pack --json');
      const [{ filename, files }] = Object.values(JSON.parse(stdout)) as {
        filename: string;
        files: { path: string }[];
      }[];
      return { tarball: join(path, filename), files: files.map((file) => file.path) };
    },
  };
}

/** Installs the code in consumer/ as a project with this package.json. */
export async function install(path: string, manifest: object): Promise<Project> {
  await cp(join(import.meta.dirname, 'consumer'), path, { recursive: true });
  await writeFile(join(path, 'package.json'), JSON.stringify({ private: true, ...manifest }));
  const project = new Project(path);
  await project.run('npm install --no-audit --no-fund');
  return project;
}
