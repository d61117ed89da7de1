import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import type { TLSSocket } from 'node:tls';
import { describe, expect, it, onTestFinished } from 'vitest';
import type { Invitation } from '../../../../../lib/core/network/fast-path/control.js';
import {
  connectDirectly,
  DirectPort,
} from '../../../../../lib/core/network/fast-path/direct-sockets.js';
import type { ByteStream } from '../../../../../lib/core/network/fast-path/frame-stream.js';
import type { Log } from '../../../../../lib/core/runtime/log.js';
import { closeLater } from '../../../../support/closing.js';
import { freePort } from '../../../../support/ports.js';
import { until } from '../../../../support/waiting.js';

const host = '127.0.0.1';

/** Records how an opening goes. */
class Outcome {
  socket: Socket | undefined;
  isOver = false;
  problem: string | undefined;

  opened(socket: ByteStream) {
    this.socket = (socket as Socket).resume().on('close', () => (this.isOver = true));
  }

  failed(problem: string) {
    this.problem = problem;
    this.isOver = true;
  }
}

async function invite(isSecure: boolean) {
  const ports = { first: 0, last: 0 };
  const port = closeLater(new DirectPort({ host, ports, isSecure, log: {} as Log }));
  const inviter = new Outcome();
  let withdraw!: () => void;
  const invitation = await new Promise<Invitation>(
    (send) => (withdraw = port.invite(send, inviter)),
  );
  onTestFinished(() => void inviter.socket?.destroy());

  function dial(changes: Partial<Invitation> = {}) {
    const dialler = new Outcome();
    onTestFinished(connectDirectly(host, isSecure, { ...invitation, ...changes }, dialler));
    return dialler;
  }

  async function visit() {
    const socket = connect(invitation.port, host).on('error', () => {});
    onTestFinished(() => void socket.destroy());
    await once(socket.resume(), 'connect');
    return socket;
  }
  return { inviter, invitation, withdraw, dial, visit };
}

describe.each([
  ['without', false],
  ['with', true],
])('the second port, %s a secret,', (_, isSecure) => {
  it('admits the holder of an invitation once, and carries its bytes', async () => {
    const { inviter, dial } = await invite(isSecure);
    const dialler = dial();
    await until(() => dialler.socket && inviter.socket);
    dialler.socket!.write('hello');
    expect(String(await once(inviter.socket!, 'data'))).toBe('hello');

    const first = inviter.socket;
    const again = dial();
    await until(() => again.isOver);
    expect(inviter.socket).toBe(first);
  });

  it('turns away a wrong ticket, and keeps the invitation', async () => {
    const { inviter, dial } = await invite(isSecure);
    const wrong = dial({ ticket: randomBytes(16) });
    await until(() => wrong.isOver);
    expect(inviter.socket).toBeUndefined();
    dial();
    await until(() => inviter.socket);
  });

  it('hangs up on another protocol with at most a TLS alert', async () => {
    const { inviter, visit } = await invite(isSecure);
    const stranger = await visit();
    stranger.write('GET / HTTP/1.1\r\nHost: localhost\r\n\r\n');
    await until(() => stranger.destroyed);
    expect(stranger.bytesRead).toBeLessThanOrEqual(isSecure ? 7 : 0);
    expect(inviter.socket).toBeUndefined();
  });

  it('holds a bounded number of silent strangers, who do not keep out the invited', async () => {
    const { inviter, dial, visit } = await invite(isSecure);
    const strangers: Socket[] = [];
    while (strangers.length < 80) strangers.push(await visit());
    const held = () => strangers.filter(({ destroyed }) => !destroyed).length;
    await until(() => held() === 33);
    dial();
    await until(() => inviter.socket && held() === 0);
    expect(strangers.filter(({ bytesRead }) => bytesRead > 0)).toEqual([]);
  });

  it('hangs up on everyone once the invitation is withdrawn', async () => {
    const { inviter, withdraw, dial, visit } = await invite(isSecure);
    const early = await visit();
    withdraw();
    const [late, dialler] = [await visit(), dial()];
    await until(() => early.destroyed && late.destroyed && dialler.isOver);
    expect(inviter.socket).toBeUndefined();
  });

  it('is named when it refuses the connection', async () => {
    const port = await freePort();
    const dialler = (await invite(isSecure)).dial({ port });
    expect(await until(() => dialler.problem)).toBe(`its port ${port} failed with ECONNREFUSED`);
  });
});

describe('a direct socket with a secret', () => {
  it('is TLS 1.3 with an ephemeral key exchange', async () => {
    const dialler = (await invite(true)).dial();
    const socket = (await until(() => dialler.socket)) as TLSSocket;
    expect(socket.getProtocol()).toBe('TLSv1.3');
    expect(socket.getEphemeralKeyInfo()).toMatchObject({ name: expect.any(String) });
  });

  it('needs the key as well as the ticket', async () => {
    const { inviter, invitation, dial, visit } = await invite(true);
    const wrong = dial({ key: randomBytes(32) });
    const plain = await visit();
    plain.write(invitation.ticket);
    await until(() => wrong.isOver && plain.destroyed);
    expect([wrong.socket, inviter.socket]).toEqual([undefined, undefined]);
    dial();
    await until(() => inviter.socket);
  });
});

it('a port that has closed invites nobody', async () => {
  const ports = { first: 0, last: 0 };
  const port = new DirectPort({ host, ports, isSecure: false, log: {} as Log });
  await new Promise((send) => port.invite(send, new Outcome()));
  await port.close();
  const late = new Outcome();
  port.invite(() => expect.unreachable(), late);
  expect(await until(() => late.problem, 2_000)).toBe('its node is closing');
});
