export type { DurableBacklog } from '../../core/monitoring/events.js';
export type { PgliteDatabase, PgPool } from './database.js';
export { DurableHub, type DurableEmitOptions } from './durable-hub.js';
export { DurableModule, type DurableAsyncOptions } from './durable-module.js';
export type { DurableOptions } from './options.js';
export type {
  DurableDelivery,
  DurableMessage,
  HistoryOptions,
  ParkedFilter,
  ParkedMessage,
  SubscriptionFilter,
} from './reports.js';
export type { DurableTransaction, SqlRunner } from './transaction.js';
