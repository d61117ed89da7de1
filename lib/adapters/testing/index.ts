export { MemoryNetwork } from '../../core/network/memory-network.js';
export type { SentMessage } from './sent-record.js';
export type { StubOptions } from './stubs.js';
export { testContext, type TestContextOptions } from './test-context.js';
export {
  TestNetwork,
  type AppBuilder,
  type StartOptions,
  type TestNetworkOptions,
} from './test-network.js';
