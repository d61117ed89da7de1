/*
 * Every part of zeromq.js that this package uses and that it does not document. No other file may
 * reach for one. test/local/core/network/zmq-internals.test.ts names the part if zeromq.js changes it.
 */
import type { Router } from 'zeromq';

/** A draft option of libzmq, for which zeromq.js has no property. */
const ZMQ_DISCONNECT_MSG = 111;

/** Has the socket receive `message` from each peer whose connection ends, after that peer's last. */
export function setDisconnectMessage(socket: Router, message: Buffer): void {
  socket['setStringOption'](ZMQ_DISCONNECT_MSG, message);
}
