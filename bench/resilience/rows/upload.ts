import { once } from 'node:events';
import { request } from 'node:http';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { atMost, exactly, KiB, MiB, mib, ms, note, timed, type Row } from '../figures.js';
import { clinic } from './bad-days.js';

async function post(port: number, bytes: number): Promise<number> {
  const chunk = Buffer.alloc(64 * KiB);
  const posting = request({ host: '127.0.0.1', port, method: 'POST', agent: false });
  Readable.from(Array.from({ length: bytes / chunk.length }, () => chunk)).pipe(posting);
  const [response] = await once(posting, 'response');
  return Number(await text(response));
}

/** Memory is flat if an upload of 100 MiB has set the peak for one of 500. */
export const upload: Row = async (stage) => {
  const { caller, service } = await clinic(stage);
  const port = await caller.run('startGateway');
  const peaks = async () =>
    (await Promise.all([caller.usage(), service.usage()])).map(({ peakRss }) => peakRss);
  const idle = await peaks();
  await post(port, 100 * MiB);
  const before = await peaks();
  const [bytes, tookMs] = await timed(post(port, 500 * MiB));
  const after = await peaks();
  return [
    exactly('bytes that the handler read', bytes, 500 * MiB),
    note('time', ms(tookMs)),
    ...['gateway', 'handler'].flatMap((end, index) => [
      note(
        `the ${end}'s peak, idle and in the end`,
        `${mib(idle[index]!)} and ${mib(after[index]!)}`,
      ),
      atMost('its growth past that of 100 MiB', after[index]! - before[index]!, 32 * MiB, mib),
    ]),
  ];
};
