import { setTimeout as sleep } from 'node:timers/promises';
import { Option, type Command } from 'commander';
import type { NodeApi } from '../../node/node-api.js';
import { WINDOW_MS } from '../inspect/activity.js';
import { Survey } from '../inspect/survey.js';
import { parseDuration } from '../duration.js';
import { print, printJson } from './output.js';
import { Screen } from './screen.js';
import { addToolCommand, inspecting, type ToolFlags } from './session.js';
import { topLines } from './top-view.js';

type Flags = ToolFlags & { once?: boolean; interval?: number };

/** Nodes stop counting half a minute after they were last asked. */
const LONGEST_INTERVAL_MS = 20_000;

export function addTopCommand(program: Command): void {
  addToolCommand(program, 'top', 'show live rates, failures, latency and blocked channels')
    .option('--once', 'measure for one interval, print, and end')
    .addOption(
      new Option(
        '-i, --interval <time>',
        'time between updates, from 100ms to 20s (default: 1s, or 10s with --once)',
      ).argParser(parseDuration),
    )
    .action(async (flags: Flags) => {
      // Only calls that start and end while nodes are watched are counted, and a failure can take seconds.
      const { interval = flags.once ? WINDOW_MS.latency : 1_000 } = flags;
      if (interval < 100 || interval > LONGEST_INTERVAL_MS) {
        throw new Error(`--interval must be from 100ms to 20s, not ${interval}ms.`);
      }
      await inspecting(flags, (tool) => watch(tool, flags, interval));
    });
}

async function watch(tool: NodeApi, { once, json }: Flags, interval: number): Promise<void> {
  const stopping = new AbortController();
  const { signal } = stopping;
  const stop = (): void => stopping.abort();
  if (!once) for (const name of ['SIGINT', 'SIGTERM']) process.once(name, stop);
  const isLive = process.stdout.isTTY && process.env.TERM !== 'dumb' && !once && !json;
  const screen = isLive ? new Screen(stop) : undefined;
  try {
    const survey = new Survey(tool);
    screen?.show(['Measuring...']);
    await survey.take();
    while (await sleep(interval, true, { signal }).catch(() => false)) {
      const picture = await survey.take();
      const { outage } = tool.router.directory;
      if (json) await printJson({ at: new Date(), outage, ...picture });
      else if (screen) screen.show(topLines(picture, outage));
      else await print([...topLines(picture, outage), ...(once ? [] : [''])]);
      if (once) break;
    }
  } finally {
    screen?.close();
  }
}
