import { request, type IncomingHttpHeaders, type RequestOptions } from 'node:http';
import { text } from 'node:stream/consumers';
import type { View } from '../../../../lib/tools/dashboard/view.js';
import { startKino } from '../../../support/processes.js';
import { until } from '../../../support/waiting.js';

export const TOKEN = 'correct-horse-battery-staple';

interface Settings {
  listen?: string;
  args?: string[];
  env?: NodeJS.ProcessEnv;
}

export function runDashboard(rendezvous: string, settings: Settings = {}) {
  const { listen = '127.0.0.1:0', args = [], env } = settings;
  return startKino(['dashboard', '--rendezvous', rendezvous, '--listen', listen, ...args], env);
}

/** Runs `kino dashboard` on a free loopback port, and waits until it serves. */
export async function startDashboard(rendezvous: string, settings?: Settings) {
  const child = runDashboard(rendezvous, settings);
  const url = (await child.line(/is at (\S+)/))[1]!;

  /** Unlike `fetch`, this sends the path and the Host header as they are given. */
  const get = (path: string, options: RequestOptions = {}) =>
    new Promise<{ status?: number; headers: IncomingHttpHeaders; body: string }>(
      (resolve, reject) => {
        request(url, { path, agent: false, ...options }, async (response) => {
          resolve({
            status: response.statusCode,
            headers: response.headers,
            body: await text(response),
          });
        })
          .on('error', reject)
          .end();
      },
    );

  const viewWhen = (isReady: (view: View) => unknown, series = 'all') =>
    until(async () => {
      const view: View = JSON.parse((await get(`/api/view?series=${series}`)).body);
      return isReady(view) ? view : undefined;
    });

  return Object.assign(child, { url, address: new URL(url).host, get, viewWhen });
}
