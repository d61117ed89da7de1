import { Dealer, Router } from 'zeromq';
import { HOST, type Contender, type Payload } from './contender.js';

const UNBOUNDED = { sendTimeout: 0, sendHighWaterMark: 0, receiveHighWaterMark: 0 };

/** The floor: a frame of JSON for each request, which the server sends back unread. No framework. */
export const bareZeromq: Contender = {
  async serve({ ports }) {
    const router = new Router(UNBOUNDED);
    await router.bind(`tcp://${HOST}:${ports[0]}`);
    void (async () => {
      for (;;) void router.send(await router.receive());
    })();
  },
  async connect({ ports }) {
    const dealer = new Dealer(UNBOUNDED);
    const waiting = new Map<number, (payload: Payload) => void>();
    dealer.connect(`tcp://${HOST}:${ports[0]}`);
    void (async () => {
      for (;;) {
        const payload: Payload = JSON.parse(String((await dealer.receive())[0]));
        waiting.get(payload.n)!(payload);
        waiting.delete(payload.n);
      }
    })();
    return {
      echo: (payload) =>
        new Promise((resolve) => {
          waiting.set(payload.n, resolve);
          void dealer.send(JSON.stringify(payload));
        }),
    };
  },
};
