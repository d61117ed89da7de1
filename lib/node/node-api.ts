import { Access } from '../core/access/access.js';
import { Codecs } from '../core/message/codecs.js';
import { CallMeter } from '../core/monitoring/call-meter.js';
import { DeadLetters } from '../core/monitoring/dead-letters.js';
import { Directory } from '../core/router/directory.js';
import { Peers } from '../core/router/peers.js';
import { Permits } from '../core/router/permits.js';
import { RouteTable } from '../core/router/route-table.js';
import type { Runtime } from '../core/runtime/runtime.js';
import { Inspector } from './inspector.js';
import { KinoNode, type NodeExtras } from './kino-node.js';
import { Messenger } from './messenger.js';
import type { Settings } from './options.js';

type Life = 'start' | 'announce' | 'drain' | 'close' | 'halt' | 'onDrain' | 'status';
type Offering = 'handlersOf' | 'addHandlers' | 'gate' | 'relay' | 'reannounce';
type Listing = 'others' | 'has' | 'get' | 'offering' | 'departed';
type Reporting = 'listeners' | 'nodes' | 'stats' | 'statsSources' | 'workSources' | 'tracer';

/**
 * All that durable events, relays and the tools may use of a node. The linter keeps them from importing
 * `KinoNode` or the parts that it is made of.
 */
export interface NodeApi extends Pick<
  KinoNode,
  'id' | 'settings' | 'runtime' | Life | Offering | Reporting
> {
  /** What the node knows of the network. Nothing can be sent or changed through this. */
  readonly router: {
    readonly directory: Readonly<
      Pick<Directory, 'self' | Listing | 'hasNews' | 'isComplete' | 'outage'>
    >;
    readonly routes: Pick<RouteTable, 'get' | 'listeners' | 'stands'>;
    readonly peers: Pick<Peers, 'of' | 'linkState'>;
    readonly access: Readonly<Omit<Access, 'adopt' | 'onChange' | 'refusals'>>;
    readonly permits: Pick<Permits, 'barringListeners'>;
    readonly onChange: Set<() => void>;
  };
  readonly messenger: Omit<Messenger, 'request' | 'stream' | 'send'>;
  readonly codecs: Pick<Codecs, 'forRoute' | 'decode'>;
  readonly deadLetters: Pick<DeadLetters, 'report'>;
  readonly meter: Pick<CallMeter, 'isOn' | 'counting'>;
  readonly inspector: Pick<Inspector, 'onStep' | 'otherSide'>;
}

export function createNode(settings: Settings, runtime: Runtime, extras?: NodeExtras): NodeApi {
  return new KinoNode(settings, runtime, extras);
}
