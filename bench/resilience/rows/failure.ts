import { atLeast, atMost, ended, exactly, ms, note, timed, whole } from '../figures.js';
import type { Figure, Row } from '../figures.js';
import type { Stage } from '../stage.js';

/** The default. */
const PEER_TIMEOUT_MS = 10_000;

async function restartInTurn(stage: Stage, isHybrid: boolean): Promise<Figure[]> {
  const { caller, service } = await stage.pair({ isHybrid });
  const start = () => stage.service(caller, { isHybrid });
  const replicas = [service, await start(), await start()];
  await caller.run('startLoad', 100, 'save');
  let slowestExitMs = 0;
  for (const replica of replicas.slice()) {
    await stage.sleep(1_000);
    const [, exitMs] = await timed(replica.stop('SIGTERM'));
    slowestExitMs = Math.max(slowestExitMs, exitMs);
    replicas.push(await start());
  }
  await stage.sleep(1_000);
  const { sent, failures, slowestMs } = await caller.run('stopLoad');
  await Promise.all(replicas.map((replica) => replica.stop('SIGTERM')));
  await stage.clear();

  const saved = replicas.flatMap(({ lines }) => lines);
  const kind = isHybrid ? 'hybrid' : 'pure';
  return [
    ended(`${kind}: failures in ${whole(sent)} calls`, failures, {}),
    exactly(`${kind}: saved`, new Set(saved).size, sent),
    exactly(`${kind}: duplicates`, saved.length - new Set(saved).size, 0),
    note(`${kind}: slowest call, of 20 ms of work`, ms(slowestMs)),
    note(`${kind}: slowest exit`, ms(slowestExitMs)),
  ];
}

export const deploy: Row = async (stage) => [
  ...(await restartInTurn(stage, false)),
  ...(await restartInTurn(stage, true)),
];

export const kill: Row = async (stage) => {
  const { caller, service: victim } = await stage.pair({ isStalled: true });
  const calls = ['call', 'idempotent call'].map((pattern) => caller.run('call', pattern, 0, 500));
  await stage.until(async () => (await victim.run('tally')).started === 1_000);
  const survivor = await stage.service(caller);
  victim.signal('SIGKILL');
  const [[plain, idempotent], tookMs] = await timed(Promise.all(calls));
  return [
    atMost('1,000 calls settled in', tookMs, 1_000, ms),
    ended('plain calls', plain!, { PEER_LOST: 500 }),
    ended('idempotent calls', idempotent!, { replied: 500 }),
    exactly('runs on the other replica', (await survivor.run('tally')).started, 500),
  ];
};

export const freeze: Row = async (stage) => {
  const { caller, service } = await stage.pair({ isStalled: true });
  const call = caller.run('call', 'call', 0);
  await stage.until(async () => (await service.run('tally')).started === 1);
  service.signal('SIGSTOP');
  const [stopped, lostAfterMs] = await timed(call);
  await service.stop('SIGKILL');

  const patient = await stage.caller({ timeoutMs: 4 * PEER_TIMEOUT_MS });
  await stage.service(patient);
  const [blocked, repliedAfterMs] = await timed(patient.run('call', 'block', 3 * PEER_TIMEOUT_MS));
  const { peersLost } = (await patient.run('stats')).counters;
  return [
    ended('SIGSTOP: the call', stopped, { PEER_LOST: 1 }),
    atMost('SIGSTOP: lost after', lostAfterMs, 1.5 * PEER_TIMEOUT_MS, ms),
    ended('blocked event loop: the call', blocked, { replied: 1 }),
    note('blocked event loop: reply after', ms(repliedAfterMs)),
    exactly('blocked event loop: peers lost', peersLost, 0),
  ];
};

export const rendezvous: Row = async (stage) => {
  const { caller, rendezvous: first } = await stage.pair();
  await stage.service(caller);
  await caller.run('startLoad', 100, 'save');
  await stage.sleep(1_000);
  await first.stop('SIGKILL');
  await stage.sleep(PEER_TIMEOUT_MS + 2_000);
  await stage.rendezvous();
  const [joiner, joinedAfterMs] = await timed(stage.service(caller));
  await stage.sleep(3_000);
  const { sent, failures, slowestMs } = await caller.run('stopLoad');
  return [
    ended(`failures in ${whole(sent)} calls, 12 s down`, failures, {}),
    note('slowest call, of 20 ms of work', ms(slowestMs)),
    note('a new process answers after', ms(joinedAfterMs)),
    atLeast('calls that it handled', joiner.lines.length, 1),
  ];
};
