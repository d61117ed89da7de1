import {
  NestMicroservice,
  BaseRpcExceptionFilter,
  ClientProxy,
  RpcException,
} from '@nestjs/microservices';

function hidesErrors(): boolean {
  let reply: unknown;
  new BaseRpcExceptionFilter()
    .catch(new RpcException(new Error('A probe of the default filter')), undefined as never)
    .subscribe({ error: (error) => (reply = error) });
  return !(reply instanceof Error);
}

/** What only some of the admitted versions of Nest can do, on any transport. */
export const NEST_HAS = {
  dispatchHook: 'setOnDispatchHook' in ClientProxy.prototype,
  preRequestHooks: 'registerPreRequestHook' in NestMicroservice.prototype,
  /** Older versions give a caller the `Error` in an `RpcException`, or one that a filter threw in a stream. */
  errorHiding: hidesErrors(),
};
