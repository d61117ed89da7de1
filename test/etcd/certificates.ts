import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { closeLater } from '../support/closing.js';

/** A certificate authority made with `openssl`, whose files last until the test ends. */
export function newAuthority() {
  const cwd = mkdtempSync(join(tmpdir(), 'kino-certificates-'));
  closeLater({ close: () => rmSync(cwd, { recursive: true }) });
  const openssl = (line: string) =>
    execFileSync('openssl', line.split(' '), { cwd, stdio: 'pipe' });
  const newKey = (name: string) =>
    `-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ${name}.key -subj /CN=${name}`;
  const path = (file: string) => join(cwd, file);
  openssl(`req -x509 ${newKey('ca')} -out ca.crt`);

  /** The `credentials` of a client, whose certificate has `name` as its common name. */
  function issue(name: string, altNames = `DNS:${name}`) {
    writeFileSync(path('extensions'), `subjectAltName=${altNames}`);
    openssl(`req ${newKey(name)} -out request`);
    openssl(
      `x509 -req -in request -CA ca.crt -CAkey ca.key -CAcreateserial -extfile extensions -out ${name}.crt`,
    );
    return {
      rootCertificate: readFileSync(path('ca.crt')),
      privateKey: readFileSync(path(`${name}.key`)),
      certChain: readFileSync(path(`${name}.crt`)),
    };
  }

  issue('server', 'DNS:localhost,DNS:etcd.test,IP:127.0.0.1');
  return {
    issue,
    serverFlags: [`--cert-file=${path('server.crt')}`, `--key-file=${path('server.key')}`],
    clientCheckFlags: ['--client-cert-auth', `--trusted-ca-file=${path('ca.crt')}`],
    /** Has etcd give out tokens that expire after `ttl`, however much they are used. */
    jwtFlag: (ttl: string) =>
      `--auth-token=jwt,priv-key=${path('server.key')},sign-method=ES256,ttl=${ttl}`,
  };
}
