import { simpleHandler, type JobControl } from '../../lib/core/actors/handler.js';

/** A handler without Nest, which answers each request with what `answer` returns. */
export function answering(route: string, answer: (job: JobControl) => unknown) {
  return simpleHandler({ route, kind: 'message', options: {} }, (job) => {
    job.output(answer(job), 'last');
    job.complete();
  });
}
