import { createSecureContext, type ConnectionOptions } from 'node:tls';
import {
  label,
  options,
  refuse,
  text,
  wholeNumber,
  type Check,
} from '../../core/runtime/checks.js';

export interface EtcdElectionOptions {
  /** etcd's members, as `host:port` or `https://host:port`, in a list or separated by commas. The default port is 2379. */
  hosts: string | readonly string[];
  /** Servers with the same name form one cluster. Default: `nestjs-kino`. */
  name?: string;
  /** How long etcd waits for a silent leader. Default: 2, which is the least that etcd grants. */
  ttlSeconds?: number;
  /** The etcd user to log in as. Default: none. */
  auth?: { username: string; password: string };
  /** Turns TLS on for every host. Certificates and the key are in PEM. Default: none. */
  credentials?: {
    /** The authority that signed etcd's certificate. Default: those that Node trusts. */
    rootCertificate?: Buffer | string;
    /** With `certChain`, what this client shows to an etcd that asks for a certificate. */
    privateKey?: Buffer | string;
    certChain?: Buffer | string;
    /** The name that etcd's certificate must have. Default: the host that is dialled. */
    serverName?: string;
  };
}

export interface EtcdSettings {
  readonly hosts: readonly URL[];
  /** What the key of each member starts with. Every release must use the same, or two could lead. */
  readonly prefix: `${string}/`;
  readonly ttlSeconds: number;
  readonly tls: ConnectionOptions;
  /** A function, so that logging these settings cannot show the password. */
  readonly login: (() => { username: string; password: string }) | undefined;
}

/** Unlike other checks, this one never shows the value, which may be a key. */
const pem: Check<Buffer | string> = (value, name) => {
  if (typeof value === 'string' || Buffer.isBuffer(value)) return value;
  throw new TypeError(`"${name}" must be a string or a Buffer.`);
};

const unchecked: Check<unknown> = (value) => value;

const checkOptions = options({
  hosts: unchecked,
  name: (value) => label(value, 'name'),
  ttlSeconds: (value) => wholeNumber(1)(value, 'ttlSeconds'),
  auth: options({ username: unchecked, password: unchecked }),
  credentials: options({ rootCertificate: pem, privateKey: pem, certChain: pem, serverName: text }),
});

export function etcdSettingsOf(given: EtcdElectionOptions): EtcdSettings {
  const checked = checkOptions(given, 'etcd options');
  const { hosts, name = 'nestjs-kino', ttlSeconds = 2, auth, credentials } = checked;
  const { rootCertificate: ca, privateKey: key, certChain: cert, serverName } = credentials ?? {};
  return {
    hosts: urlsOf(hosts, credentials !== undefined),
    prefix: `election/${encodeURIComponent(name)}/`,
    ttlSeconds,
    tls: {
      ...(credentials && { secureContext: createSecureContext({ ca, key, cert }) }),
      ...(serverName && { servername: serverName }),
    },
    login: auth && loginOf(auth),
  };
}

function loginOf({ username, password }: Record<string, unknown>): EtcdSettings['login'] {
  if (typeof username === 'string' && typeof password === 'string')
    return () => ({ username, password });
  throw new TypeError('"auth" must have a "username" and a "password". Is a variable unset?');
}

function urlsOf(given: unknown, hasCredentials: boolean): URL[] {
  const hosts = [given ?? []].flat().flatMap((list) => String(list).split(','));
  const urls = hosts
    .map((host) => host.trim())
    .filter(Boolean)
    .map((host) => urlOf(host, hasCredentials));
  if (urls.length === 0) refuse('hosts', "one or more of etcd's addresses", given);
  // One host without `https://` would get the password unencrypted.
  if (urls.some(({ protocol }) => protocol !== urls[0]!.protocol))
    refuse('hosts', 'all with https:// or all without', given);
  return urls;
}

function urlOf(host: string, hasCredentials: boolean): URL {
  const [, scheme, address] = /^(https?:\/\/)?([^/@]+)\/?$/.exec(host) ?? [];
  const port = /:\d+$/.test(address ?? '') ? '' : ':2379';
  const url = `${hasCredentials || scheme === 'https://' ? 'https' : 'http'}://${address}${port}`;
  if (address && URL.canParse(url)) return new URL(url);
  const shown = host.replace(/[^/]*@/, '***@');
  return refuse('hosts', 'addresses such as "etcd:2379" or "https://10.0.0.5:2379"', shown);
}
