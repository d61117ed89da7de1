export { create, KinoMessage, type KinoMessageOptions } from './adapters/classes/kino-message.js';
export type { DeclaredFields, MessageFields } from './adapters/classes/message-fields.js';
export { ActorHostInstancePolicy, ActorHostManager } from './adapters/nest/actor-host-manager.js';
export type { ActorHandle, ActorHost } from './adapters/nest/actor-host-manager.js';
export { Actor, type ActorOptions } from './adapters/nest/actor.js';
export { KinoBridge, KinoBridgeModule } from './adapters/nest/bridge-module.js';
export type {
  BridgeSideOptions,
  KinoBridgeAsyncOptions,
  KinoBridgeOptions,
} from './adapters/nest/bridge-module.js';
export { ClientKino } from './adapters/nest/client-kino.js';
export {
  KinoHttpExceptionFilter,
  KinoRpcExceptionFilter,
} from './adapters/nest/exception-filters.js';
export type { CarriedHttpException, CarriedKinoError } from './core/message/carried-errors.js';
export { hasHttpStatus, type HttpStatusDetails } from './adapters/nest/http-status.js';
export { KinoContext, type Sender } from './adapters/nest/kino-context.js';
export { KINO_OPTIONS, KinoModule, type KinoAsyncOptions } from './adapters/nest/kino-module.js';
export { MessageHandler } from './adapters/nest/message-handler.js';
export { MessageHub, type ObserveOptions } from './adapters/nest/message-hub.js';
export { KINO_TRANSPORT } from './adapters/nest/options.js';
export type { ClientKinoOptions, KinoOptions } from './adapters/nest/options.js';
export { RendezvousModule } from './adapters/nest/rendezvous-module.js';
export type { RendezvousAsyncOptions } from './adapters/nest/rendezvous-module.js';
export { ServerKino, type KinoHandle } from './adapters/nest/server-kino.js';
export type { KinoWorkersOptions } from './adapters/nest/workers-module.js';
export type { ScheduleHandle, ScheduleOptions } from './core/calls/schedules.js';
export type { Metadata, Parent } from './core/message/call-options.js';
export type { ContextHooks } from './core/message/context.js';
export { Expects, Returns } from './core/message/declared-reply.js';
export type {
  DeclaresReply,
  DeclaringClass,
  ReplyOf,
  UndeclaredMessage,
} from './core/message/declared-reply.js';
export { KinoError, type KinoErrorCode } from './core/message/kino-error.js';
export { routeOf, type MessageClass, type MessageRoute } from './core/message/message-class.js';
export type { Codec } from './core/message/codecs.js';
export type { Threshold } from './core/message/threshold.js';
export type {
  ChannelEvent,
  DeadLetter,
  KinoCounters,
  KinoEvents,
  KinoStats,
  PeerEvent,
  RefusalEvent,
  ReplicaEvent,
} from './core/monitoring/events.js';
export type { Telemetry } from './core/monitoring/telemetry.js';
export type { Election } from './core/rendezvous/election.js';
export type { RendezvousOptions } from './core/rendezvous/rendezvous-options.js';
export { RendezvousServer } from './core/rendezvous/rendezvous-server.js';
export type { RetryOptions } from './features/retry-policy.js';
export type { UndoOptions } from './features/undo/outputs.js';
export { ActorResult } from './node/actor-result.js';
export type { KinoStatus } from './node/kino-node.js';
export type { HandlerOptions, CallOptions } from './node/message-options.js';
export type { Expectation, Expected, OneWayOptions, RequestOptions } from './node/messenger.js';
export type { NodeInfo } from './node/stats.js';
