import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import type { CallOptions, KinoOptions, NodeInfo } from 'nestjs-kino';
import { onTestFinished } from 'vitest';
import type { Outcome } from '../fixtures/host-node.js';

if (!process.env.KINO_TEST_ISOLATED) throw new Error('Run these with `npm run test:hosts`.');

const SWITCH = 'switch';
const secret = 'the secret of this network';
const ip = (command: string) => execFileSync('ip', command.split(' '));

/** Every address is of this subnet, and no host has a route out of it. */
export const addressOf = (number: number) => `10.77.0.${number}`;

function addNamespace(name: string): void {
  ip(`netns add ${name}`);
  onTestFinished(() => void ip(`netns delete ${name}`));
}

/** A network namespace with one interface, which is plugged into the switch. */
export class Host {
  readonly address: string;
  readonly #name: string;

  constructor(number: number) {
    const name = (this.#name = `host${number}`);
    this.address = addressOf(number);
    addNamespace(name);
    ip(`-n ${SWITCH} link add name ${name} type veth peer name eth0 netns ${name}`);
    ip(`-n ${SWITCH} link set ${name} master br0 up`);
    ip(`-n ${name} address add ${this.address}/24 dev eth0`);
    ip(`-n ${name} link set eth0 up`);
    ip(`-n ${name} link set lo up`);
  }

  /** Runs a compiled program here, until the test ends. */
  run(path: string, args: string[], env: NodeJS.ProcessEnv = {}) {
    const { PATH, NODE_OPTIONS, TEST_PATH } = process.env;
    const child = fork(fileURLToPath(new URL(`../../${path}`, import.meta.url)), args, {
      execPath: 'ip',
      execArgv: ['netns', 'exec', this.#name, process.execPath],
      env: { PATH, NODE_OPTIONS, TEST_PATH, ...env },
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    const kill = async () => void (child.kill('SIGKILL') && (await once(child, 'exit')));
    onTestFinished(kill);
    return { child, kill };
  }

  /** From now on it sends nothing and answers nothing, as when its power has failed. */
  unplug(): void {
    ip(`-n ${SWITCH} link set ${this.#name} nomaster`);
  }

  /** Drops every packet between this host and `other`. Returns what heals the cut. */
  cutFrom(other: Host): () => void {
    return this.#drop(`ip saddr ${other.address}`, `ip daddr ${other.address}`);
  }

  /** Drops every packet to and from one port of this host. Returns what opens it again. */
  blockPort(port: number): () => void {
    return this.#drop(`tcp dport ${port}`, `tcp sport ${port}`);
  }

  #drop(incoming: string, outgoing: string): () => void {
    const nft = (input: string) =>
      void execFileSync('ip', ['netns', 'exec', this.#name, 'nft', input]);
    nft(`table ip cut {
      chain input { type filter hook input priority 0; ${incoming} drop; }
      chain output { type filter hook output priority 0; ${outgoing} drop; }
    }`);
    return () => nft('delete table ip cut');
  }
}

/** A switch, and `kino rendezvous` on its first host. */
export function startLan() {
  addNamespace(SWITCH);
  ip(`-n ${SWITCH} link add name br0 up type bridge`);
  const first = new Host(1);
  first.run('dist/esm/tools/cli/main.js', ['rendezvous', '--listen', '0.0.0.0:7400'], {
    KINO_SECRET: secret,
  });
  let hosts = 1;

  /** Starts a node on a new host, with only `rendezvous`, `service`, `secret` and `more` set. */
  return async function startNode(service: string, more: KinoOptions = {}) {
    const host = new Host(++hosts);
    const options = { rendezvous: `${first.address}:7400`, service, secret, ...more };
    const { child, kill } = host.run('build/fixtures/host-node.js', [JSON.stringify(options)]);
    const [{ id, address }] = (await once(child, 'message')) as [NodeInfo];

    const waiting: ((outcome: Outcome) => void)[] = [];
    child.on('message', ({ serial, outcome }: any) => waiting[serial]!(outcome));
    const call = (pattern: string, callOptions: CallOptions) =>
      new Promise<Outcome>((resolve) => {
        child.send({ serial: waiting.push(resolve) - 1, pattern, ...callOptions });
      });
    return { id, address, host, call, kill };
  };
}

export type Node = Awaited<ReturnType<ReturnType<typeof startLan>>>;
