export { MemoryNetwork } from '../network/memory-network.js';
export { TestNetwork, type SentMessage, type StubOptions } from './test-network.js';
