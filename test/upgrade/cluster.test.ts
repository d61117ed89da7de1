import { expect, it } from 'vitest';
import { callNewcomer, freeAddresses, startNode } from '../local/core/rendezvous/members.js';
import { startKino, type Child } from '../support/processes.js';
import { ask } from '../support/traffic.js';
import { until } from '../support/waiting.js';
import { startReleased, startReleasedKino } from './released.js';

const isLeading = ({ stdout }: Child) =>
  /:\d+ leads/.test(stdout.findLast((line) => line.includes('leads the cluster')) ?? '');

it('upgrades a cluster whose members are listed by name, one member at a time', async () => {
  const addresses = await freeAddresses(3);
  const names = addresses.map((address) => address.replace('127.0.0.1', 'localhost'));
  const commands = addresses.map((listen, index) => [
    'rendezvous',
    `--listen=${listen}`,
    `--advertise=${names[index]}`,
    `--cluster=${names.join()}`,
  ]);
  const members = commands.map((command) => startReleasedKino(command));
  const options = { rendezvous: names };
  const { client } = await startNode('caller', options);

  for (const [index, command] of commands.entries()) {
    await members[index]!.stop();
    members[index] = startKino(command);
    // With the next member stopped, a majority needs the new member and the third.
    const next = (index + 1) % 3;
    await members[next]!.stop('SIGKILL');
    await until(() => members.some((member, at) => at !== next && isLeading(member)));
    await callNewcomer(client, options);
    members[next] = (next > index ? startReleasedKino : startKino)(commands[next]!);
  }

  await startReleased('worker', { ...options, service: 'old' }).report('ready');
  expect(await ask(client, 'call', 1)).toMatchObject({ index: 1 });
}, 90_000);
