import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { Guard } from '../../../../lib/tools/dashboard/guard.js';
import { occupyPort } from '../../../support/ports.js';
import { runDashboard, startDashboard, TOKEN } from './dashboard.js';
import { startNetwork } from './network.js';

const bearing = (token: string) => ({ headers: { authorization: `Bearer ${token}` } });

describe('the dashboard’s server', () => {
  it('answers only to the host names of this machine', async () => {
    const { get, address } = await startDashboard((await startNetwork()).address);
    const statusFor = async (host: string, path = '/api/view') =>
      (await get(path, { headers: { host } })).status;

    for (const host of [address, 'LOCALHOST:9000', '[::1]:9000'])
      expect(await statusFor(host), host).toBe(200);
    for (const host of [
      'other.test',
      'localhost.other.test',
      '127.0.0.1.other.test',
      'other.test@localhost',
      '192.0.2.1',
    ]) {
      expect([await statusFor(host), await statusFor(host, '/')], host).toEqual([403, 403]);
    }
  });

  it('is read-only, and serves no file but its own', async () => {
    const { get } = await startDashboard((await startNetwork()).address);

    for (const method of ['POST', 'PUT', 'DELETE', 'OPTIONS']) {
      expect(await get('/api/view', { method })).toMatchObject({
        status: 405,
        headers: { allow: 'GET, HEAD' },
      });
    }
    for (const path of ['/../server.js', '/%2e%2e/server.js', '//', '/%']) {
      expect((await get(path)).status, path).toBe(404);
    }
    expect((await get('/licenses.txt')).body).toMatch(/Chris Pettitt[^]+Leon Sorokin/);
  });

  it('lets the page load nothing from elsewhere, and no other site read or frame it', async () => {
    const { get } = await startDashboard((await startNetwork()).address);
    const { headers } = await get('/');

    expect(headers['content-security-policy']).toMatch(
      /^default-src 'none';.*frame-ancestors 'none'/,
    );
    expect(headers['content-security-policy']).not.toMatch(/unsafe|\*|http|data:/);
    expect(headers['cross-origin-resource-policy']).toBe('same-origin');
    expect(headers['access-control-allow-origin']).toBeUndefined();
  });

  it('shows the network only for the token in a header, and never prints it', async () => {
    const folder = await mkdtemp(join(tmpdir(), 'kino-'));
    onTestFinished(() => rm(folder, { recursive: true }));
    await writeFile(join(folder, 'token'), `${TOKEN}\r\n`);
    const args = ['--token-file', join(folder, 'token'), '--allow-host', 'Kino.test'];
    const dashboard = await startDashboard((await startNetwork()).address, { args });
    const statusFor = async (options = {}) => (await dashboard.get('/api/view', options)).status;

    expect(await statusFor(bearing(TOKEN))).toBe(200);
    expect(await statusFor({ headers: { ...bearing(TOKEN).headers, host: 'kino.test' } })).toBe(
      200,
    );
    expect(await statusFor()).toBe(401);
    for (const wrong of ['', TOKEN.slice(0, -1), `${TOKEN}x`, TOKEN.toUpperCase()]) {
      expect(await statusFor(bearing(wrong)), wrong).toBe(401);
    }
    expect((await dashboard.get(`/api/view?token=${TOKEN}`)).status).toBe(401);
    expect(await dashboard.stop()).toEqual({ code: 0, signal: null });
    expect([...dashboard.stdout, ...dashboard.stderr]).toEqual([
      `The dashboard is at ${dashboard.url} and asks for its token.`,
    ]);
  });

  it.each([
    ['another name without a token', { args: ['--allow-host', 'kino.test'] }, /needs a token/],
    ['an empty token', { env: { KINO_DASHBOARD_TOKEN: '' } }, /at least 16 characters/],
    ['a URL for a host name', { args: ['--allow-host', 'https://kino.test'] }, /takes a name/],
  ])('refuses to start with %s', async (_, settings, reason) => {
    const child = runDashboard((await startNetwork()).address, settings);

    expect((await child.exited).code).toBe(1);
    expect(child.stderr.join('\n')).toMatch(reason);
  });

  it('says how to choose another port when its own is taken', async () => {
    const { address: listen, release } = await occupyPort();
    onTestFinished(release);
    const child = runDashboard((await startNetwork()).address, { listen });

    expect((await child.exited).code).toBe(1);
    expect(child.stderr.join('\n')).toMatch(/cannot listen on .*EADDRINUSE.*--listen/);
  });
});

// These open no socket.
describe('a guard beyond loopback', () => {
  it.each(['0.0.0.0', '::', '192.0.2.1', 'kino.test'])('needs a token on %s', (host) => {
    expect(() => new Guard({ host })).toThrow(`A dashboard at ${host} is open to other machines`);
  });

  it('knows any IP address, but only the names that it was given', () => {
    const guard = new Guard({ host: '0.0.0.0', allowedHosts: ['kino.test'], token: TOKEN });
    const hosts = ['192.0.2.1:7480', '[2001:db8::1]', 'kino.test:443', 'other.test', undefined];

    expect(hosts.map((host) => guard.knowsHost(host))).toEqual([true, true, true, false, false]);
  });
});
