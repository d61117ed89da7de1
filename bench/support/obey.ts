import { existsSync, readdirSync } from 'node:fs';

/** What a process uses, in bytes. */
export interface Usage {
  rss: number;
  /** The highest that `rss` has been, as the kernel saw it. */
  peakRss: number;
  heap: number;
  /** Resident memory outside V8's heap: buffers, ZeroMQ, the allocator's slack and the code. */
  native: number;
  descriptors: number;
}

export type Commands = Record<string, (...args: never[]) => unknown>;

interface Order {
  id: number;
  name: string;
  args: never[];
}

export type Answer = { id: number; value?: unknown; error?: string };

const DESCRIPTORS = existsSync('/proc/self/fd') ? '/proc/self/fd' : '/dev/fd';

function usage(collect: boolean): Usage {
  if (collect) globalThis.gc!();
  const { rss, heapUsed, heapTotal } = process.memoryUsage();
  return {
    rss,
    peakRss: process.resourceUsage().maxRSS * 1024,
    heap: heapUsed,
    native: rss - heapTotal,
    descriptors: readdirSync(DESCRIPTORS).length,
  };
}

/** Runs the parent's commands, and ends this process when the parent has gone. */
export function obey<Given extends Commands>(given: Given): Given {
  const commands: Commands = { ...given, usage };
  process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));
  process.on('message', async ({ id, name, args }: Order) => {
    const answer: Answer = { id };
    try {
      answer.value = await commands[name]!(...args);
    } catch (error) {
      answer.error = (error as Error).message;
    }
    process.send!(answer);
  });
  return given;
}
