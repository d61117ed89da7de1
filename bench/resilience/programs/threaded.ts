/** Runs a networked client in a worker thread that then ends badly, and prints what the client said. */
import 'reflect-metadata';
import { once } from 'node:events';
import { isMainThread, parentPort, Worker } from 'node:worker_threads';
import { Logger } from '@nestjs/common';
import { ClientKino } from 'nestjs-kino';

const [rendezvous, ending] = process.argv.slice(2);

if (isMainThread) {
  const worker = new Worker(new URL(import.meta.url), { argv: [rendezvous, ending] });
  const [outcome] = await once(worker, 'message');
  const exited = new Promise((resolve) => worker.on('error', () => {}).once('exit', resolve));
  if (ending === 'is terminated') void worker.terminate();
  else worker.postMessage('end', []);
  await exited;
  console.log(outcome);
} else {
  Logger.overrideLogger(false);
  const outcome = await new ClientKino({ rendezvous }).connect().then(
    () => 'connected',
    () => 'refused',
  );
  parentPort!.postMessage(outcome, []);
  await once(parentPort!, 'message');
  if (ending === 'throws') throw new Error('The worker fails.');
  process.exit(1);
}
