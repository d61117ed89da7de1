export { MemoryNetwork } from '../network/memory-network.js';
export { TestNetwork } from './test-network.js';
export type { AppBuilder, SentMessage, StartOptions, StubOptions } from './test-network.js';
