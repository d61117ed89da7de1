import type { RendezvousOptions } from 'nestjs-kino';
import { etcdElection } from 'nestjs-kino/etcd';
import { describe, expect, it } from 'vitest';
import { logs } from '../../../support/logs.js';
import { occupyPort } from '../../../support/ports.js';
import { startKino } from '../../../support/processes.js';
import { until } from '../../../support/waiting.js';
import { freeAddresses, leadersAmong, startMember, startNode } from './members.js';

describe('the options of a cluster', () => {
  const election = etcdElection({ hosts: '127.0.0.1:1' });

  it.each<[string, RendezvousOptions, RegExp]>([
    ['an unset list', { cluster: undefined }, /"cluster" is present but has no value/],
    ['an empty string', { cluster: '' }, /cluster" must be an address/],
    ['an empty list', { cluster: [] }, /cluster" must be an address/],
    ['a member with no port', { cluster: ['127.0.0.1'] }, /cluster" must be .* not '127.0.0.1'/],
    ['two ways to elect', { cluster: '127.0.0.1:1', election }, /"cluster" or "election"/],
    ['an election that is none', { election: 'etcd' as never }, /election" must be an object/],
    [
      'a wildcard with nothing to advertise',
      { listen: '0.0.0.0:0', cluster: '127.0.0.1:1', secret: 'secret' },
      /0\.0\.0\.0 needs "advertise"/,
    ],
  ])('refuse %s', async (_, options, message) => {
    await expect(startMember({ listen: '127.0.0.1:0', ...options })).rejects.toThrow(message);
  });

  it.each([
    [{ hosts: undefined as never }, /"hosts" must be/],
    [{ hosts: ' , ' }, /"hosts" must be/],
    [{ hosts: '127.0.0.1:1', ttlSeconds: 0.5 }, /"ttlSeconds" must be/],
    [{ hosts: '127.0.0.1:1', name: '' }, /"name" must be/],
    [{ hosts: 'https://a:1,b:1' }, /"hosts" must be all with https:\/\/ or all without/],
    [{ hosts: 'http://user:password@a:1' }, /not 'http:\/\/\*\*\*@a:1'/],
    [{ hosts: 'a:1', auth: { username: 'u', password: undefined as never } }, /"auth" must have/],
    [{ hosts: 'a:1', grpcOptions: {} }, /Unknown key "grpcOptions"/],
  ])('refuse an election by etcd with %o', (options, message) => {
    expect(() => etcdElection(options)).toThrow(message);
  });

  it('refuse a list that lacks the member itself, and leave its port free', async () => {
    const [listen, ...cluster] = await freeAddresses(3);
    await expect(startMember({ listen, cluster })).rejects.toThrow(
      `This server is ${listen}, which "cluster" does not list`,
    );
    const again = await occupyPort(Number(listen!.split(':')[1]));
    await again.release();
    expect(again.address).toBe(listen);
  });

  it('are reported when two members have different lists, and neither leads', async () => {
    const [a, b, c] = (await freeAddresses(3)) as [string, string, string];
    const members = [
      await startMember({ listen: a, cluster: [a, b] }),
      await startMember({ listen: b, cluster: [a, b, c] }),
    ];
    await until(() => logs.some((line) => /^warn: .*"cluster" is \[.*on another/.test(line)));
    expect(leadersAmong(members)).toEqual([]);
  });
});

describe('kino rendezvous', () => {
  it('is the entry of --cluster that --advertise names', async () => {
    const [listen] = (await freeAddresses(1)) as [string];
    const name = listen.replace('127.0.0.1', 'localhost');
    const flags = ['--listen', listen, '--advertise', name, '--cluster', name];
    const member = startKino(['rendezvous', ...flags]);

    expect((await member.line(/(\S+) leads the cluster/))[1]).toBe(name);
    const node = await startNode('node', { rendezvous: listen });
    expect(await until(() => node.joined[0])).toBe(listen);
    await node.close();
    expect(await member.stop()).toEqual({ code: 0, signal: null });
  });

  it.each([
    ['', /^kino: .*cluster" must be an address/],
    ['127.0.0.1:1,127.0.0.1:2', /^kino: .*"cluster" does not list/],
  ])('fails in one line with --cluster "%s"', async (cluster, message) => {
    const member = startKino(['rendezvous', '--listen', '127.0.0.1:0', '--cluster', cluster]);
    expect(await member.exited).toEqual({ code: 1, signal: null });
    expect(member.stderr).toEqual([expect.stringMatching(message)]);
  });
});
