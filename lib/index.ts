export type { HandlerOptions } from './actors/handler-options.js';
export type { ScheduleHandle, ScheduleOptions } from './hub/schedules.js';
export type { Expectation, Expected, OneWayOptions, RequestOptions } from './hub/hub.js';
export { ActorResult, type UndoOptions } from './message/actor-result.js';
export type { ContextHooks } from './message/context.js';
export type { RetryOptions } from './message/retry.js';
export type { CallOptions, Metadata, Parent } from './message/call-options.js';
export { Expects, Returns } from './message/declared-reply.js';
export type {
  DeclaresReply,
  DeclaringClass,
  ReplyOf,
  UndeclaredMessage,
} from './message/declared-reply.js';
export { KinoError, type KinoErrorCode } from './message/kino-error.js';
export { create, KinoMessage } from './message/message-class.js';
export type { KinoMessageOptions, MessageClass } from './message/message-class.js';
export type { DeclaredFields, MessageFields } from './message/message-fields.js';
export { routeOf, type MessageRoute } from './message/message-route.js';
export type { Codec } from './message/payload.js';
export type { Threshold } from './message/threshold.js';
export { Actor, type ActorOptions } from './nest/actor.js';
export { ActorHostInstancePolicy, ActorHostManager } from './nest/actor-host-manager.js';
export type { ActorHandle, ActorHost } from './nest/actor-host-manager.js';
export { KinoBridge, KinoBridgeModule } from './nest/bridge-module.js';
export type {
  BridgeSideOptions,
  KinoBridgeAsyncOptions,
  KinoBridgeOptions,
} from './nest/bridge-module.js';
export { ClientKino } from './nest/client-kino.js';
export { KinoHttpExceptionFilter, KinoRpcExceptionFilter } from './nest/exception-filters.js';
export type { CarriedHttpException, CarriedKinoError } from './nest/exception-filters.js';
export { hasHttpStatus, type HttpStatusDetails } from './nest/http-status.js';
export { KinoContext, type Sender } from './nest/kino-context.js';
export { KINO_OPTIONS, KinoModule, type KinoAsyncOptions } from './nest/kino-module.js';
export { MessageHandler } from './nest/message-handler.js';
export { MessageHub, type ObserveOptions } from './nest/message-hub.js';
export { KINO_TRANSPORT, type ClientKinoOptions, type KinoOptions } from './nest/options.js';
export { RendezvousModule, type RendezvousAsyncOptions } from './nest/rendezvous-module.js';
export { ServerKino, type KinoHandle } from './nest/server-kino.js';
export type { KinoWorkersOptions } from './nest/workers-module.js';
export type { KinoStatus } from './node/kino-node.js';
export type { NodeInfo } from './node/stats.js';
export type {
  ChannelEvent,
  DeadLetter,
  KinoCounters,
  KinoEvents,
  KinoStats,
  PeerEvent,
  ReplicaEvent,
} from './observe/events.js';
export type { Telemetry } from './observe/telemetry.js';
export type { Election } from './rendezvous/election.js';
export type { RendezvousOptions } from './rendezvous/rendezvous-options.js';
export { RendezvousServer } from './rendezvous/rendezvous-server.js';
