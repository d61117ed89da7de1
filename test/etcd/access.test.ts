import { describe, expect, it } from 'vitest';
import { electedAmong, leadersAmong } from '../local/core/rendezvous/members.js';
import { logs } from '../support/logs.js';
import { until } from '../support/waiting.js';
import { startCandidate, terms, warnings } from './candidates.js';
import { newAuthority } from './certificates.js';
import { startEtcd, type Etcd } from './etcd-server.js';
import { startStrictProxy } from './strict-proxy.js';

const ROOT = { username: 'root', password: 'the root password' };
const auth = { username: 'kino', password: 'pässword of kino' };
/** Long enough that a busy machine does not end a term. */
const ttlSeconds = 30;

/** Turns authentication on, with a user that has only the permission that the docs ask for. */
function requireUsers(etcd: Etcd) {
  return etcd.admin(async (client) => {
    await client.role('root').create();
    await (await client.user(ROOT.username).create(ROOT.password)).addRole('root');
    const role = await client.role('electors').create();
    await role.grant({ permission: 'Readwrite', range: client.range({ prefix: 'election/' }) });
    await (await client.user(auth.username).create(auth.password)).addRole(role);
    await client.auth.authEnable();
  });
}

/** A proxied etcd with a leader. `renewals` waits until that has renewed its lease some more. */
async function startLeader(flags: string[] = []) {
  const etcd = await startEtcd({ flags });
  await requireUsers(etcd);
  const proxy = await startStrictProxy(etcd.hosts);
  const member = await startCandidate({ hosts: proxy.hosts, auth, ttlSeconds });
  await electedAmong([member]);
  async function renewals() {
    const wanted = proxy.counts.keepAlives + 3;
    await until(() => proxy.counts.keepAlives >= wanted);
  }
  return { etcd, proxy, member, renewals };
}

describe('a member with a password', () => {
  it('logs in once, and again when a keep-alive is refused for its token', async () => {
    const { proxy, member, renewals } = await startLeader();
    await renewals();
    expect(proxy.counts.logins).toBe(1);

    proxy.expireTokens();
    await renewals();
    expect(proxy.counts.logins).toBe(2);
    expect([member.server.isLeader, terms(), warnings()]).toEqual([true, 1, []]);
  });

  it('keeps leading while its tokens expire', async () => {
    const { proxy, member, renewals } = await startLeader([newAuthority().jwtFlag('2s')]);
    await until(() => proxy.counts.logins >= 3, 30_000);
    await renewals();
    expect([member.server.isLeader, terms()]).toEqual([true, 1]);
  });

  it('leads before authentication is enabled, and goes on after that', async () => {
    const etcd = await startEtcd();
    const proxy = await startStrictProxy(etcd.hosts);
    const member = await startCandidate({ hosts: proxy.hosts, auth, ttlSeconds });
    await electedAmong([member]);
    await requireUsers(etcd);
    await until(() => proxy.counts.logins >= 2);
    const renewals = proxy.counts.keepAlives;
    await until(() => proxy.counts.keepAlives >= renewals + 3);
    expect([member.server.isLeader, terms()]).toEqual([true, 1]);
  });

  it('keeps leading when a change to the users makes its token void', async () => {
    const { etcd, proxy, member, renewals } = await startLeader([newAuthority().jwtFlag('10m')]);
    await etcd.admin((client) => client.user('another').create('password'), ROOT);
    await until(() => proxy.counts.logins >= 2);
    await renewals();
    expect([member.server.isLeader, terms()]).toEqual([true, 1]);
  });

  it('says that the password is wrong, without showing it', async () => {
    const etcd = await startEtcd();
    await requireUsers(etcd);
    const wrong = { ...auth, password: 'hunter2' };
    const member = await startCandidate({ hosts: etcd.hosts, auth: wrong, ttlSeconds });
    expect(await until(() => warnings()[0])).toContain('invalid user ID or password');
    expect(member.server.isLeader).toBe(false);
    expect(logs.join()).not.toContain('hunter2');
  });
});

describe('a member that uses TLS', () => {
  async function startSecureEtcd({ checksClients = false } = {}) {
    const { issue, serverFlags, clientCheckFlags } = newAuthority();
    const flags = checksClients ? [...serverFlags, ...clientCheckFlags] : serverFlags;
    const etcd = await startEtcd({ flags, credentials: issue('root') });
    const credentials = issue(auth.username);
    return { etcd, credentials, rootCertificate: credentials.rootCertificate };
  }

  it('trusts the given authority, with or without https:// in front of the host', async () => {
    const { etcd, rootCertificate } = await startSecureEtcd();
    const named = `https://${etcd.hosts.replace('127.0.0.1', 'localhost')}`;
    for (const hosts of [etcd.hosts, named]) {
      const credentials = { rootCertificate };
      await electedAmong([await startCandidate({ hosts, name: hosts, credentials, ttlSeconds })]);
    }
  });

  it('checks the certificate against serverName', async () => {
    const { etcd, rootCertificate } = await startSecureEtcd();
    const start = (serverName: string) =>
      startCandidate({
        hosts: etcd.hosts,
        credentials: { rootCertificate, serverName },
        ttlSeconds,
      });
    const members = [await start('other.test')];
    expect(await until(() => warnings()[0])).toContain("does not match certificate's altnames");
    members.push(await start('etcd.test'));
    expect((await electedAmong(members)).leader).toBe(members[1]);
  });

  it('refuses a server of an unknown authority', async () => {
    const { etcd } = await startSecureEtcd();
    const member = await startCandidate({ hosts: `https://${etcd.hosts}`, ttlSeconds });
    expect(await until(() => warnings()[0])).toContain('certificate');
    expect(leadersAmong([member])).toEqual([]);
  });

  it.each([
    ['its certificate alone', undefined],
    ['a certificate and a password', auth],
  ])('logs in with %s', async (_, login) => {
    const { etcd, credentials } = await startSecureEtcd({ checksClients: true });
    await requireUsers(etcd);
    const options = { hosts: etcd.hosts, credentials, auth: login, ttlSeconds };
    await electedAmong([await startCandidate(options)]);
  });
});
