import { expect, it } from 'vitest';
import { etcdSettingsOf } from '../../../../lib/adapters/etcd/etcd-options.js';

it("gives a host without a port etcd's own", () => {
  const originsOf = (hosts) => etcdSettingsOf({ hosts }).hosts.map(({ origin }) => origin);
  expect(originsOf('etcd, http://10.0.0.5/, [::1], etcd:80, etcd:4001')).toEqual([
    'http://etcd:2379',
    'http://10.0.0.5:2379',
    'http://[::1]:2379',
    'http://etcd',
    'http://etcd:4001',
  ]);
  expect(originsOf('https://etcd')).toEqual(['https://etcd:2379']);
});
