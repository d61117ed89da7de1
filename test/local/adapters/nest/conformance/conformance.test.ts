import { describe } from 'vitest';
import { enhancers } from './enhancers.js';
import { events } from './events.js';
import { hooks } from './hooks.js';
import { jsonPayloads } from './json-payloads.js';
import { lifecycle } from './lifecycle.js';
import { replies } from './replies.js';
import { requests } from './requests.js';
import { serializers } from './serializers.js';
import { TRANSPORTS, useTransport } from './transport.js';
import { wiring } from './wiring.js';

// Nest's TCP transport runs the same scenarios, and so vouches for every expected value.
describe.each(TRANSPORTS)('over %s', (kind) => {
  const transport = useTransport(kind);

  describe('requests', () => requests(transport));
  describe('replies', () => replies(transport));
  describe('events', () => events(transport));
  describe('payloads', () => jsonPayloads(transport));
  describe('guards, pipes, interceptors and filters', () => enhancers(transport));
  describe('hooks and metadata', () => hooks(transport));
  describe('serializers', () => serializers(transport));
  describe('wiring', () => wiring(transport));
  describe('lifecycle', () => lifecycle(transport));
});
