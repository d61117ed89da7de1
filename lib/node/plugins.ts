import type { Core, NodePlugin } from '../core/plugin.js';
import { Ejection } from '../features/ejection/ejection.js';
import { Redelivery } from '../features/redelivery/redelivery.js';
import { Retries } from '../features/retries/retries.js';
import { Undo } from '../features/undo/undo.js';
import { Uploads } from '../features/uploads/uploads.js';
import { AccessGuard } from './access-guard.js';

/**
 * The features that every node has. `AccessGuard` is first, so that no other is asked about a forgery.
 * `Uploads` comes before `Retries`, which must see what has a body.
 */
export const PLUGINS: readonly (new (core: Core) => NodePlugin)[] = [
  AccessGuard,
  Undo,
  Uploads,
  Retries,
  Ejection,
  Redelivery,
];
