import { describe, expect, it } from 'vitest';
import { TRAFFIC } from '../../../../../lib/core/network/fast-path/switching-connection.js';
import { Dice, seedRuns } from '../../../../simulation/dice.js';
import { range } from '../../../../support/traffic.js';
import { Model, type End } from './model.js';

/** Enough moves for the change-over and some traffic after it. */
const MOVES = 70;
const SEEDS = seedRuns(12).flatMap(({ from, to }) => range(to - from + 1).map((n) => from + n));

/** Enough frames for the dialler to ask for a direct socket. */
function burst(model: Model) {
  for (let count = 0; count < TRAFFIC.frames; count++) model.ends[0].send(20);
}

/** Each move is a frame from one of `senders`, a tick of one end, or a step of the network. */
function play(model: Model, dice: Dice, moves: number, senders: End[] = model.ends) {
  for (let move = 0; move < moves; move++) {
    if (dice.chance(0.03)) model.tick([dice.pick(model.ends)]);
    else if (dice.chance(0.7) && model.step()) continue;
    else if (senders.length > 0) dice.pick(senders).send(dice.pick([5, 20, 300, 5_000]));
  }
}

/** Plays each seed's change-over again and again, and hands it over one move later each time. */
function atEveryPoint(finish: (model: Model, dice: Dice) => void) {
  const seen = new Set<string>();
  for (const seed of SEEDS) {
    for (let point = 0; point <= MOVES; point++) {
      const dice = new Dice(seed);
      const model = new Model(dice);
      burst(model);
      while (model.ends[1].incoming.length > 2) model.step();
      play(model, dice, point);
      seen.add(model.paths.join());
      try {
        finish(model, dice);
      } catch (error) {
        throw new Error(`SEEDS=${seed} failed at move ${point}: ${error}`, { cause: error });
      }
    }
  }
  if (process.env.SEEDS) return;
  expect([...seen]).toEqual(
    expect.arrayContaining(['zeromq,zeromq', 'zeromq,direct', 'direct,direct']),
  );
}

function expectPrefix({ received, peer }: End) {
  expect(received.findIndex((frame, index) => !peer.sent[index]?.equals(frame))).toBe(-1);
}

function expectAll(end: End) {
  expectPrefix(end);
  expect(end.received.length).toBe(end.peer.sent.length);
}

function expectNothingLeft({ ends, sockets }: Model) {
  expect(ends.map(({ ticking }) => ticking.size)).toEqual([0, 0]);
  expect(sockets.flat().filter(({ isDestroyed }) => !isDestroyed).length).toBe(0);
}

describe('the change-over to a direct socket', () => {
  it.each([
    ['closes for the dialler', [0], []],
    ['closes for the inviter', [1], []],
    ['closes for both', [0, 1], []],
    ['closes for the dialler, unknown to the inviter', [0], [1]],
    ['closes for the inviter, unknown to the dialler', [1], [0]],
    ['falls silent toward the dialler', [], [0]],
    ['falls silent toward the inviter', [], [1]],
    ['falls silent both ways', [], [0, 1]],
  ])('loses, repeats and reorders nothing wherever the socket %s', (_, closed, deaf) => {
    atEveryPoint((model, dice) => {
      const [socket] = model.sockets;
      if (socket) {
        for (const index of closed) socket[index].destroy();
        for (const index of deaf) socket[index].isDeaf = true;
      } else model.port = closed.length > 0 ? 'refusing' : 'silent';
      play(model, dice, 30);
      for (const end of model.ends) end.send(20);
      model.run(25);
      model.ends.forEach(expectAll);
      expectNothingLeft(model);

      model.port = 'open';
      model.run(10);
      burst(model);
      model.run(0);
      expect(model.paths).toEqual(['direct', 'direct']);
      play(model, dice, 10);
      model.run(25);
      model.ends.forEach(expectAll);
      expect(model.ends.flatMap(({ endings }) => endings)).toEqual([]);
    });
  });

  it.each([
    ['dialler', 0],
    ['inviter', 1],
  ])('delivers all that the %s sent before it closed, and then the end', (_, index) => {
    atEveryPoint((model, dice) => {
      const closer = model.ends[index];
      const heard = closer.received.length;
      closer.connection.close();
      play(model, dice, 10, [closer.peer]);
      model.run(2);
      expectAll(closer.peer);
      expectPrefix(closer);
      expect(closer.peer.endings).toEqual([closer.sent.length]);
      expect([closer.received.length, closer.endings]).toEqual([heard, []]);
      expectNothingLeft(model);
    });
  });

  it('delivers a prefix, and then the end once, wherever ZeroMQ loses the connection', () => {
    atEveryPoint((model, dice) => {
      for (const end of model.ends) {
        end.incoming.splice(dice.between(0, end.incoming.length), Infinity, null);
      }
      play(model, dice, 20);
      model.run(2);
      for (const end of model.ends) {
        expectPrefix(end);
        expect(end.endings).toEqual([end.received.length]);
      }
      expectNothingLeft(model);
    });
  });

  it('keeps a socket that is idle, or carries frames one way only', () => {
    const model = new Model(new Dice(1));
    burst(model);
    model.run(100);
    for (let count = 0; count < 100; count++) {
      model.ends[1].send(20);
      model.run(1);
    }
    expect([model.paths, model.askedAt.length]).toEqual([['direct', 'direct'], 1]);
  });

  it('is not begun for a trickle of frames, or for acknowledgements', () => {
    const model = new Model(new Dice(1));
    for (let count = 0; count < 200; count++) {
      for (const bytes of [100, 13, 13, 14, 14]) model.ends[0].send(bytes);
      model.run(1);
    }
    expect(model.askedAt).toEqual([]);
  });

  it.each(['refusing', 'silent'] as const)('is tried ever more rarely at a %s port', (port) => {
    const model = new Model(new Dice(1));
    model.port = port;
    while (model.clock.now() < 1_800_000) {
      burst(model);
      model.run(10);
    }
    const waits = model.askedAt.slice(1).map((at, index) => at - model.askedAt[index]);
    const expected = [5_000, 20_000, 80_000, 320_000, 600_000, 600_000];
    expect(waits).toHaveLength(expected.length);
    // An attempt takes up to six seconds, and the next waits for a burst.
    for (const [index, least] of expected.entries()) {
      expect(waits[index]).toBeGreaterThanOrEqual(least);
      expect(waits[index]).toBeLessThanOrEqual(least + 11_000);
    }
    model.ends.forEach(expectAll);
  });

  it.each(['02', '0209', '0203', '020400000000', '020100'])(
    'ends the connection at the control frame %s, which is malformed or out of turn',
    (hex) => {
      const model = new Model(new Dice(1));
      model.ends[1].incoming.push(Buffer.from(hex, 'hex'));
      model.run(1);
      expect(model.ends.map(({ endings }) => endings)).toEqual([[0], [0]]);
    },
  );
});
