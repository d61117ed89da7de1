import { createRequire } from 'node:module';
import { PEERS } from '../peers.js';
import {
  answerTo,
  HOST,
  type Contender,
  type Payload,
  type Query,
  type Venue,
} from './contender.js';

interface Broker {
  transit: { tx: { getNodeAddress(): string } };
  createService(schema: object): void;
  start(): Promise<void>;
  waitForServices(name: string): Promise<void>;
  call(action: string, payload: Payload | Query): Promise<Payload>;
  emit(event: string, payload: Payload): Promise<unknown>;
}

function brokerOf({ ports, broker: clientPort }: Venue, nodeID: string): Broker {
  const { ServiceBroker } = createRequire(PEERS)('moleculer');
  // A fixed list in place of discovery, which would send multicast beyond loopback.
  const urls = [`${HOST}:${ports[0]}/server`, `${HOST}:${clientPort}/client`];
  const options = { udpDiscovery: false, urls, gossipPeriod: 0.5 };
  const broker: Broker = new ServiceBroker({
    nodeID,
    logger: false,
    transporter: { type: 'TCP', options },
  });
  broker.transit.tx.getNodeAddress = () => HOST;
  return broker;
}

export const moleculer: Contender = {
  serve(venue, _, handled) {
    const broker = brokerOf(venue, 'server');
    broker.createService({
      name: 'bench',
      actions: {
        echo: (ctx: { params: Payload }) => ctx.params,
        fetch: (ctx: { params: Query }) => answerTo(ctx.params),
      },
      events: {
        event: { context: true, handler: (ctx: { params: Payload }) => handled(ctx.params) },
      },
    });
    return broker.start();
  },
  async connect(venue) {
    const broker = brokerOf(venue, 'client');
    await broker.start();
    await broker.waitForServices('bench');
    return {
      echo: (payload) => broker.call('bench.echo', payload),
      fetch: (query) => broker.call('bench.fetch', query),
      emit: (payload) => broker.emit('event', payload),
    };
  },
};
