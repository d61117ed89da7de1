import { expect, it, onTestFinished } from 'vitest';
import { loadZmq } from '../../../../lib/core/network/zmq/sockets.js';
import { admitOnly } from '../../../../lib/core/network/zmq/zap.js';
import { setDisconnectMessage } from '../../../../lib/core/network/zmq/zmq-internals.js';

it('zeromq.js has the private setStringOption, and libzmq the draft option ZMQ_DISCONNECT_MSG', async () => {
  const { library, context } = await loadZmq();
  const [router, dealer] = [new library.Router({ context }), new library.Dealer({ context })];
  onTestFinished(() => router.close());
  setDisconnectMessage(router, Buffer.from('gone'));
  await router.bind('tcp://127.0.0.1:0');
  dealer.connect(router.lastEndpoint!);
  await dealer.send('here');
  expect(String((await router.receive())[1])).toBe('here');
  dealer.close();
  expect(String((await router.receive())[1])).toBe('gone');
});

it('starts its handler of CURVE admissions after a start that failed', async () => {
  const zmq = await loadZmq();
  const broken = { ...zmq, library: { Reply: undefined } as never };
  await expect(admitOnly(broken, 'key')).rejects.toThrow('not a constructor');
  const admission = await admitOnly(zmq, 'key');
  onTestFinished(() => admission.end());
  expect(admission.domain).toMatch(/^kino-/);
});
